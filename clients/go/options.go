package dreamd

import (
	"cmp"
	"maps"
	"reflect"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "example.com/dreamd/gen/dreamdv1"
)

// SessionOption is [WithSystem], [WithFormat] or a [Setting].
type SessionOption interface{ applyToSession(*Session) }

type sessionOption func(*Session)

func (o sessionOption) applyToSession(s *Session) { o(s) }

// WithSystem sets the system prompt: text, or a slice of content blocks. It is the pin named "system".
func WithSystem(content any) SessionOption {
	return sessionOption(func(s *Session) {
		if !isText(content) && content != nil {
			blocks, err := marshal(content)
			if err != nil || !strings.HasPrefix(blocks, "[") {
				s.optionErr = invalid("the system prompt (a %T) must be text, or a slice that marshals as JSON", content)
			}
			s.state.spec.Prompt = &pb.SessionSpec_SystemBlocks{SystemBlocks: blocks}
		} else if content != nil && content != "" {
			s.state.spec.Prompt = &pb.SessionSpec_System{System: validText(reflect.ValueOf(content).String())}
		}
	})
}

// WithFormat names the provider whose messages the session holds. The first write fixes it.
func WithFormat(format Format) SessionOption {
	return sessionOption(func(s *Session) { s.state.spec.Format = format })
}

// Setting is a field of a session's policy, or its labels, for [Client.Session] and [Session.Update].
type Setting struct {
	policy *pb.Policy
	labels map[string]string
}

// WithLabels adds labels. An empty value removes one.
func WithLabels(labels map[string]string) Setting { return Setting{labels: maps.Clone(labels)} }

// WithMaxContextTokens sets the budget: no context is larger.
func WithMaxContextTokens(tokens int64) Setting {
	return Setting{policy: &pb.Policy{MaxContextTokens: &tokens}}
}

// WithWindowTokens sets the size at which history is cut into a checkpoint.
func WithWindowTokens(tokens int64) Setting {
	return Setting{policy: &pb.Policy{WindowTokens: &tokens}}
}

// WithDreamTokens sets the least older history that is compacted when a task finishes.
func WithDreamTokens(tokens int64) Setting { return Setting{policy: &pb.Policy{DreamTokens: &tokens}} }

// WithMemoryTokens sets the most that the memory message may take.
func WithMemoryTokens(tokens int64) Setting {
	return Setting{policy: &pb.Policy{MemoryTokens: &tokens}}
}

// WithKeepTasks sets how many finished tasks stay whole, beside the running one.
func WithKeepTasks(tasks int32) Setting { return Setting{policy: &pb.Policy{KeepTasks: &tasks}} }

// WithMemoryRole sets where the memory message goes.
func WithMemoryRole(role MemoryRole) Setting { return Setting{policy: &pb.Policy{MemoryRole: &role}} }

// WithModelWindowTokens sets the most that a whole request and its reply may take, as the provider counts.
func WithModelWindowTokens(tokens int64) Setting {
	return Setting{policy: &pb.Policy{ModelWindowTokens: &tokens}}
}

// WithMaxContextImages sets the most images in a context. Those that the model has not seen yet always stay.
func WithMaxContextImages(images int32) Setting {
	return Setting{policy: &pb.Policy{MaxContextImages: &images}}
}

// WithMaxContextBytes sets the most bytes of images, audio and files in a context.
func WithMaxContextBytes(bytes int64) Setting {
	return Setting{policy: &pb.Policy{MaxContextBytes: &bytes}}
}

func (s Setting) applyToSession(session *Session) {
	session.state.spec = withSettings(session.state.spec, s)
}

// withSettings returns a new spec, since calls in flight may be reading the old one.
func withSettings(spec *pb.SessionSpec, settings ...Setting) *pb.SessionSpec {
	merged := &pb.SessionSpec{}
	proto.Merge(merged, spec)
	for _, setting := range settings {
		proto.Merge(merged, &pb.SessionSpec{Policy: setting.policy, Labels: setting.labels})
	}
	return merged
}

// AppendOption is [WithExpectedSequence], [WithRequestID] or a [WriteOption].
type AppendOption interface {
	applyToAppend(*pb.AppendMessageRequest) error
}

type appendOption func(*pb.AppendMessageRequest)

func (o appendOption) applyToAppend(request *pb.AppendMessageRequest) error {
	o(request)
	return nil
}

// WithExpectedSequence makes an append fail with [ErrConflict] unless the log ends here. 0 is an empty log.
func WithExpectedSequence(sequence int64) AppendOption {
	return appendOption(func(request *pb.AppendMessageRequest) { request.ExpectedSequence = &sequence })
}

// WithRequestID makes it safe to repeat an append yourself, even from another process: a repeat stores nothing.
func WithRequestID(id string) AppendOption {
	return appendOption(func(request *pb.AppendMessageRequest) { request.RequestId = cmp.Or(id, request.RequestId) })
}

// WriteOption is an option of both [Session.Append] and [Session.Sync].
type WriteOption struct {
	taskState TaskState
	usage     *ReportedUsage
	err       error
}

// WithTaskState says whether the task is finished after this write, as when an agent ends with a tool call.
func WithTaskState(state TaskState) WriteOption { return WriteOption{taskState: state} }

// WithReportedUsage gives the provider's figures for the call made from the last context: a [*ReportedUsage], or the
// provider's `usage` object as an SDK's value, a [json.RawMessage] or a map. A whole response brings its own.
// To have the call priced, give a ReportedUsage with a Model, and either its figures or that object as its Json.
func WithReportedUsage(usage any) WriteOption {
	if figures, ok := usage.(*ReportedUsage); ok || usage == nil {
		return WriteOption{usage: figures}
	}
	if value := reflect.ValueOf(usage); value.Kind() == reflect.Pointer && value.IsNil() {
		return WriteOption{}
	}
	text, err := jsonOf(usage)
	switch text = strings.TrimSpace(text); {
	case err == nil && (text == "" || text == "null"):
		return WriteOption{}
	case err != nil || !strings.HasPrefix(text, "{"):
		return WriteOption{err: invalid("the reported usage (a %T) is not a JSON object", usage)}
	}
	return WriteOption{usage: &ReportedUsage{Json: validText(text)}}
}

func (o WriteOption) applyToAppend(request *pb.AppendMessageRequest) error {
	request.TaskState, request.ReportedUsage = cmp.Or(o.taskState, request.TaskState), cmp.Or(o.usage, request.ReportedUsage)
	return o.err
}

func (o WriteOption) applyToSync(request *pb.SyncSessionRequest) error {
	request.TaskState, request.ReportedUsage = cmp.Or(o.taskState, request.TaskState), cmp.Or(o.usage, request.ReportedUsage)
	return o.err
}
