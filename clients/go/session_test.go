package dreamd_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"example.com/dreamd"
	pb "example.com/dreamd/gen/dreamdv1"
)

func TestOnlyTheDifferenceCrossesTheWire(t *testing.T) {
	var received []int
	session := connect(t, intercept("AppendMessage", func(_, response any, send func() error) error {
		err := send()
		received = append(received, len(response.(*pb.AppendMessageResponse).GetContext().GetMessages()))
		return err
	})).Session(newID(), dreamd.WithSystem("Be brief."))
	must(session.Append(t.Context(), user("Hi")))(t)
	prompt := must(session.Append(t.Context(), answer("Hello")))(t)
	wantMessages(t, prompt.Messages, system("Be brief."), user("Hi"), answer("Hello"))
	wantEqual(t, received, []int{2, 1})
}

func TestEditingAContextChangesNoOther(t *testing.T) {
	session := connect(t).Session(newID())
	must(session.Append(t.Context(), user("Hi")))(t).Messages[0].JSON = "{}"
	wantMessages(t, must(session.Context(t.Context()))(t).Messages, user("Hi"))
}

func TestRawJSONComesBackByteForByte(t *testing.T) {
	raw := json.RawMessage(`{ "z": 1.50, "role": "user", "content": "\u00e9 <é> \ud83d", "n": 123456789012345678901234567890 }`)
	wantMessages(t, must(connect(t).Session(newID()).Append(t.Context(), raw))(t).Messages, raw)
}

func TestAnyValueThatMarshalsToAnObjectIsAMessage(t *testing.T) {
	type turn struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	}
	client := connect(t)
	messages := []any{turn{"user", "a < b"}, &turn{"assistant", "Yes"}, map[string]any{"role": "user", "content": "Why?"}}
	want := []json.RawMessage{user("a < b"), answer("Yes"), []byte(`{"content":"Why?","role":"user"}`)}
	prompt := must(client.Session(newID()).Append(t.Context(), messages))(t)
	wantMessages(t, prompt.Messages, want...)
	wantMessages(t, must(client.Session(newID()).Append(t.Context(), prompt.Messages))(t).Messages, want...)
}

func TestBadMessageIsNamedAndNothingIsStored(t *testing.T) {
	session := connect(t).Session(newID())
	for _, bad := range []any{
		"text", nil, []byte("{}"), []any{user("nested")}, func() {}, (*dreamd.Message)(nil),
		json.RawMessage("{\"role\":\"user\",\"content\":\"\xff\"}"), json.RawMessage(`{"role":`),
	} {
		_, err := session.Append(t.Context(), []any{user("Hi"), bad})
		if !errors.Is(err, dreamd.ErrInvalidInput) || !strings.Contains(err.Error(), "message 2") {
			t.Errorf("%T: got %v", bad, err)
		}
	}
	wantError(t, errorOf(session.Info(t.Context())), dreamd.ErrNotFound)
}

func TestBadSessionOptionsFailAtTheFirstCall(t *testing.T) {
	client := connect(t)
	for _, session := range []*dreamd.Session{
		client.Session("\xff"),
		client.Session(newID(), dreamd.WithSystem(42)),
		client.Session(newID(), dreamd.WithSystem([]any{func() {}})),
		client.Session(newID(), dreamd.WithMaxContextTokens(-1)),
	} {
		wantError(t, errorOf(session.Context(t.Context())), dreamd.ErrInvalidInput)
	}
}

func TestAnthropicSystemBlocksKeepTheirFields(t *testing.T) {
	cached := json.RawMessage(`{"type":"text","text":"Rules","cache_control":{"type":"ephemeral"}}`)
	session := connect(t).Session(newID(), dreamd.WithFormat(dreamd.FormatAnthropic), dreamd.WithSystem([]any{cached}))
	prompt := must(session.Pin(t.Context(), "plan", "Plan"))(t)
	wantMessages(t, prompt.System, cached, []byte(`{"type":"text","text":"Plan"}`))
	wantEqual(t, prompt.System[1].Sequence, 2)
}

func TestTypedSessionIsReadAsChatJSON(t *testing.T) {
	connection := must(grpc.NewClient(shared.Address, grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
	defer connection.Close()
	request := &pb.AppendMessageRequest{SessionId: newID(), Messages: []*pb.Message{
		{Role: "user", Content: "Hi"},
		{Role: "assistant", ToolCalls: []*pb.ToolCall{{Id: "c", Name: "f", Arguments: "{}"}}},
		{Role: "tool", ToolCallId: "c"},
	}}
	must(pb.NewMemoryServiceClient(connection).AppendMessage(t.Context(), request))(t)
	wantMessages(t, must(connect(t).Session(request.SessionId).Context(t.Context()))(t).Messages,
		user("Hi"),
		[]byte(`{"role":"assistant","content":null,"tool_calls":[{"id":"c","type":"function","function":{"name":"f","arguments":"{}"}}]}`),
		[]byte(`{"role":"tool","content":"","tool_call_id":"c"}`))
}

func TestSpecCrossesTheWireOnlyWhenTheSidecarLacksIt(t *testing.T) {
	var hadSpec []bool
	session := connect(t, intercept("AppendMessage", func(request, _ any, send func() error) error {
		hadSpec = append(hadSpec, request.(*pb.AppendMessageRequest).Spec != nil)
		return send()
	})).Session(newID(), dreamd.WithSystem("Mine."))
	must(session.Append(t.Context(), user("A")))(t)
	must(session.Append(t.Context(), answer("B")))(t)
	must(connect(t).Session(session.ID(), dreamd.WithSystem("Theirs.")).Context(t.Context()))(t)
	prompt := must(session.Append(t.Context(), user("C")))(t)
	wantMessages(t, prompt.Messages, system("Mine."), user("A"), answer("B"), user("C"))
	wantEqual(t, hadSpec, []bool{true, false, false, true})
}

func TestSessionThatWasDeletedElsewhereIsAnErrorOnce(t *testing.T) {
	client := connect(t)
	session := client.Session(newID(), dreamd.WithSystem("Be brief."))
	for _, next := range []func() error{
		func() error { return errorOf(session.Append(t.Context(), user("Unstored"))) },
		func() error { return errorOf(session.Context(t.Context())) },
	} {
		wantMessages(t, must(session.Context(t.Context()))(t).Messages, system("Be brief."))
		must(session.Append(t.Context(), user("Hi")))(t)
		must(client.Session(session.ID()).Delete(t.Context()))(t)
		wantError(t, next(), dreamd.ErrNotFound)
	}
	wantMessages(t, must(session.Append(t.Context(), user("Again")))(t).Messages, system("Be brief."), user("Again"))
}

func TestSessionGoesOnAfterItsOwnDelete(t *testing.T) {
	session := connect(t).Session(newID(), dreamd.WithSystem("Be brief."))
	must(session.Append(t.Context(), user("Hi")))(t)
	must(session.Delete(t.Context()))(t)
	wantMessages(t, must(session.Append(t.Context(), user("Again")))(t).Messages, system("Be brief."), user("Again"))
}

func TestRewindUndoesAPinButNotAnUpdate(t *testing.T) {
	labels := dreamd.WithLabels(map[string]string{"stage": "old"})
	session := connect(t).Session(newID(), dreamd.WithSystem("Old."), dreamd.WithKeepTasks(2), labels)
	must(session.Append(t.Context(), user("Hi")))(t)
	must(session.Pin(t.Context(), "system", "New."))(t)
	must(session.Update(t.Context(), dreamd.WithKeepTasks(3), dreamd.WithLabels(map[string]string{"stage": ""})))(t)
	must(session.Rewind(t.Context(), 0))(t)
	wantMessages(t, must(session.Context(t.Context()))(t).Messages, system("Old."))
	info := must(session.Info(t.Context()))(t)
	wantEqual(t, info.Policy.GetKeepTasks(), 3)
	wantEqual(t, len(info.Labels), 0)
}

func TestGuardedRewindRefusesAChangedLog(t *testing.T) {
	session := connect(t).Session(newID())
	stale := must(session.Append(t.Context(), user("Hi")))(t)
	must(session.Append(t.Context(), answer("Hello")))(t)
	wantError(t, errorOf(session.RewindIfUnchanged(t.Context(), 0, stale.Cursor)), dreamd.ErrConflict)
}

func TestGoroutinesShareASession(t *testing.T) {
	session := connect(t).Session(newID(), dreamd.WithSystem("Be brief."))
	var writers sync.WaitGroup
	for writer := range 8 {
		writers.Go(func() {
			for step := range 10 {
				sent := user(fmt.Sprint(writer, step))
				prompt, err := session.Append(t.Context(), sent)
				if err != nil || len(prompt.Messages) != int(prompt.LastSequence) {
					t.Errorf("got %v, %v", prompt, err)
				} else if last := prompt.Messages[len(prompt.Messages)-1]; last.JSON != string(sent) {
					t.Errorf("sent %s, but the context ends with %s", sent, last.JSON)
				}
			}
		})
	}
	writers.Wait()
	wantEqual(t, must(session.Info(t.Context()))(t).LastSequence, 81)
}

func TestLogFetchesPagesAsTheLoopReachesThem(t *testing.T) {
	pages := 0
	session := connect(t, intercept("ListMessages", func(_, _ any, send func() error) error {
		pages++
		return send()
	})).Session(newID())
	var messages []json.RawMessage
	for number := range 1001 {
		messages = append(messages, user(fmt.Sprint(number)))
	}
	must(session.Append(t.Context(), messages))(t)
	for range session.Log(t.Context(), 0, 0) {
		break
	}
	wantEqual(t, pages, 1)
	wantMessages(t, all(t, session.Log(t.Context(), 0, 0)), messages...)
}

func TestWatchReportsACompactionThatWasOnlyStarted(t *testing.T) {
	session := connect(t).Session(newID())
	must(session.Append(t.Context(), []any{user("A"), answer("B"), user("C")}, dreamd.WithTaskState(dreamd.TaskFinished)))(t)
	started := false
	for event, err := range session.Watch(t.Context()) {
		for _, checkpoint := range must(event, err)(t).Checkpoints {
			if checkpoint.State == dreamd.StateCommitted {
				wantEqual(t, checkpoint.LastSequence, 2)
				return
			}
		}
		if !started {
			started = true
			wantEqual(t, len(must(session.StartCompaction(t.Context(), "the \xff tables"))(t)), 1)
		}
	}
}

func TestAVanishedSessionIsReportedOnlyByTheCallThatMeetsIt(t *testing.T) {
	client, ctx := connect(t), t.Context()
	for name, meet := range map[string]func(*dreamd.Session) error{
		"update":  func(s *dreamd.Session) error { _, err := s.Update(ctx, dreamd.WithKeepTasks(2)); return err },
		"rewind":  func(s *dreamd.Session) error { _, err := s.Rewind(ctx, 1); return err },
		"compact": func(s *dreamd.Session) error { _, err := s.Compact(ctx, ""); return err },
		"info":    func(s *dreamd.Session) error { _, err := s.Info(ctx); return err },
		"export":  func(s *dreamd.Session) error { return s.Export(ctx, io.Discard) },
		"append after a missing branch": func(s *dreamd.Session) error {
			_, err := s.Append(ctx, user("B"))
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			session := client.Session(newID())
			must(session.Append(ctx, user("A")))(t)
			_, err := session.RewindToBranch(ctx, 7, 0)
			wantEqual(t, errors.Is(err, dreamd.ErrNotFound), true)
			must(client.Session(session.ID()).Delete(ctx))(t)
			wantEqual(t, errors.Is(meet(session), dreamd.ErrNotFound), true)
			wantMessages(t, must(session.Append(ctx, user("C")))(t).Messages, user("C"))
		})
	}
}
