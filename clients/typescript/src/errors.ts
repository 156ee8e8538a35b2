/** Every way that a call fails. */

/** The base of all errors from the client. */
export class DreamdError extends Error {
  override name = "DreamdError";
}

/** A message, argument or setting is malformed or past a limit. Nothing was stored. */
export class InvalidInputError extends DreamdError {
  override name = "InvalidInputError";
}

/** There is no such session, branch or call, or the session has vanished since this object's last call. */
export class NotFoundError extends DreamdError {
  override name = "NotFoundError";
}

/** An import would overwrite other messages, or a fork's id is taken. */
export class AlreadyExistsError extends DreamdError {
  override name = "AlreadyExistsError";
}

/** The session is not where the caller thinks it is. */
export class ConflictError extends DreamdError {
  override name = "ConflictError";
}

/** The request is sound, but not for this session as it stands. */
export class WrongStateError extends DreamdError {
  override name = "WrongStateError";
}

/** Something that the call needs is damaged in the store. The text names it, and the way on. */
export class DamagedError extends DreamdError {
  override name = "DamagedError";
}

/** No context fits the budget. */
export class OverBudgetError extends WrongStateError {
  override name = "OverBudgetError";

  /** @param rewindTo After a write, whose messages are stored: the last sequence that had a context. */
  constructor(
    message: string,
    readonly rewindTo?: number,
  ) {
    super(message);
  }
}

/** The store is full, or the sidecar is at a limit. */
export class ExhaustedError extends DreamdError {
  override name = "ExhaustedError";
}

/** The token is missing or wrong. */
export class UnauthenticatedError extends DreamdError {
  override name = "UnauthenticatedError";
}

/** The sidecar or its store stayed out of reach through all retries. A write may have been stored. */
export class UnavailableError extends DreamdError {
  override name = "UnavailableError";
}

/** No answer came in time. A write may have been stored. */
export class DeadlineExceededError extends DreamdError {
  override name = "DeadlineExceededError";
}
