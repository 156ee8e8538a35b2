package dreamd

import pb "example.com/dreamd/gen/dreamdv1"

// These are the proto's own types, whose fields are described in package dreamdv1.
type (
	// Usage is a session's size, in tokens.
	Usage = pb.Usage
	// ReportedUsage is the provider's figures for one model call.
	ReportedUsage = pb.ReportedUsage
	// SessionInfo is a session's size, policy, labels and memory.
	SessionInfo = pb.Session
	// Note is a correction, which outranks the memory and the messages before it.
	Note = pb.Note
	// Removal is what a redaction or a delete took from one session, or would take.
	Removal = pb.Removal
	// Checkpoint is the compacted form of a run of messages, or an attempt at it.
	Checkpoint = pb.Checkpoint
	// Branch is a run of messages that a sync or a rewind took off the log.
	Branch = pb.Branch
	// Call is a context that a write handed out: its time, its sizes, and its bill if a model answered it.
	Call = pb.Call
	// Bill is what a model call was billed for, beside the same call without dreamd.
	Bill = pb.Bill
	// InputTokens is a whole request as the provider counts it.
	InputTokens = pb.InputTokens
	// Hit is a message that matches a search.
	Hit = pb.Hit
	// Found is the hits of a search across sessions, best first, and whether it covered them all.
	Found = pb.SearchSessionsResponse
	// Event is a session's latest state, and the checkpoints that changed since the previous event.
	Event = pb.WatchSessionResponse
	// Imported is the outcome of an import.
	Imported = pb.ImportSessionResponse
)

// Format is the provider whose message shapes a session holds.
type Format = pb.Format

// The formats. A new session's default is FormatOpenAIChat.
const (
	FormatOpenAIChat      = pb.Format_FORMAT_OPENAI_CHAT
	FormatOpenAIResponses = pb.Format_FORMAT_OPENAI_RESPONSES
	FormatAnthropic       = pb.Format_FORMAT_ANTHROPIC
)

// Kind says how a message of a context relates to the log.
type Kind = pb.Kind

// The kinds: as appended, the memory, cut to fit the budget, made up to keep the request valid, the instructions
// and pastes that are carried whole beside the memory, or synced and then redacted.
const (
	KindVerbatim  = pb.Kind_KIND_VERBATIM
	KindMemory    = pb.Kind_KIND_MEMORY
	KindShortened = pb.Kind_KIND_SHORTENED
	KindFiller    = pb.Kind_KIND_FILLER
	KindCarried   = pb.Kind_KIND_CARRIED
	KindRedacted  = pb.Kind_KIND_REDACTED
)

// MemoryRole says where the memory message goes.
type MemoryRole = pb.MemoryRole

// The memory is a system message, a user message, or a part of the first kept user message.
const (
	MemoryRoleSystem = pb.MemoryRole_MEMORY_ROLE_SYSTEM
	MemoryRoleUser   = pb.MemoryRole_MEMORY_ROLE_USER
	MemoryRoleMerged = pb.MemoryRole_MEMORY_ROLE_MERGED
)

// TaskState overrides whether the current task is finished.
type TaskState = pb.TaskState

// The states of a task.
const (
	TaskRunning  = pb.TaskState_TASK_STATE_RUNNING
	TaskFinished = pb.TaskState_TASK_STATE_FINISHED
)

// The states of a checkpoint.
const (
	StatePending   = pb.State_STATE_PENDING
	StateCommitted = pb.State_STATE_COMMITTED
	StateScrap     = pb.State_STATE_SCRAP
)

// CacheBreak says why a call could not read from the provider's cache what the call before it had put there.
type CacheBreak = pb.CacheBreak

// The cache held, dreamd changed the context, the caller changed the request, or the cache had expired.
const (
	CacheBreakNone   = pb.CacheBreak_CACHE_BREAK_UNSPECIFIED
	CacheBreakDreamd = pb.CacheBreak_CACHE_BREAK_DREAMD
	CacheBreakCaller = pb.CacheBreak_CACHE_BREAK_CALLER
	CacheBreakTime   = pb.CacheBreak_CACHE_BREAK_TIME
)
