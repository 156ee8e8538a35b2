/** The error for each status of gRPC. */

import { status, type ServiceError } from "@grpc/grpc-js";
import * as errors from "./errors.js";

const ERROR_OF_CODE: Partial<Record<status, typeof errors.DreamdError>> = {
  [status.INVALID_ARGUMENT]: errors.InvalidInputError,
  [status.NOT_FOUND]: errors.NotFoundError,
  [status.ALREADY_EXISTS]: errors.AlreadyExistsError,
  [status.ABORTED]: errors.ConflictError,
  [status.FAILED_PRECONDITION]: errors.WrongStateError,
  [status.RESOURCE_EXHAUSTED]: errors.ExhaustedError,
  [status.DATA_LOSS]: errors.DamagedError,
  [status.UNAUTHENTICATED]: errors.UnauthenticatedError,
};

export function errorOf({ code, details }: ServiceError, address: string): errors.DreamdError {
  // A server that is stopping cancels the calls that it holds.
  if (code === status.UNAVAILABLE || code === status.CANCELLED) {
    return new errors.UnavailableError(
      `dreamd at ${address} is unavailable; is \`dreamd serve\` running there? (${details})`,
    );
  }
  if (code === status.DEADLINE_EXCEEDED) {
    return new errors.DeadlineExceededError(`dreamd at ${address} did not answer in time`);
  }
  // gRPC's own refusal has the code of a full store, which the adapter would take for an outage.
  if (code === status.RESOURCE_EXHAUSTED && details.includes("message larger than max")) {
    return new errors.InvalidInputError(`the request is too large: ${details}`);
  }
  const Known = ERROR_OF_CODE[code];
  return Known
    ? new Known(details)
    : new errors.DreamdError(`dreamd at ${address} answered ${status[code]}: ${details}`);
}
