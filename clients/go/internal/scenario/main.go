// Command scenario carries out the scenario's steps with the Go client. clients/README.md has the protocol.
package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	"example.com/dreamd"
	pb "example.com/dreamd/gen/dreamdv1"
)

type step struct {
	Call, Session                string
	System, Format               string
	Name, Text, Query, Arguments string
	Messages, Keys               []string
	Labels                       map[string]string
	Policy                       map[string]any
	TaskState                    string          `json:"task_state"`
	RequestID                    string          `json:"request_id"`
	ExpectedSequence             *int64          `json:"expected_sequence"`
	FirstSequence                int64           `json:"first_sequence"`
	LastSequence                 *int64          `json:"last_sequence"`
	MaxTokens                    int64           `json:"max_tokens"`
	SetAside                     bool            `json:"set_aside"`
	AcrossSessions               bool            `json:"across_sessions"`
	FirstNumber                  int64           `json:"first_number"`
	ReportedUsage                json.RawMessage `json:"reported_usage"`
	DryRun                       bool            `json:"dry_run"`
	Sequences                    []int64
	Branch, Number               int64
}

func main() {
	client, err := dreamd.NewClient()
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	sessions := map[string]*dreamd.Session{}
	steps, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var next step
		if err := steps.Decode(&next); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		answer, err := next.carryOut(context.Background(), client, sessions)
		if err != nil {
			answer = ofError(err)
		}
		if err := answers.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}

func (s step) carryOut(ctx context.Context, client *dreamd.Client, sessions map[string]*dreamd.Session) (object, error) {
	session, format := sessions[s.Session], dreamd.Format(number(pb.Format_value, "FORMAT_", s.Format))
	messages := each(s.Messages, func(text string) any { return json.RawMessage(text) })
	switch s.Call {
	case "open":
		options := []dreamd.SessionOption{dreamd.WithSystem(s.System), dreamd.WithFormat(format)}
		for _, setting := range s.settings() {
			options = append(options, setting)
		}
		sessions[s.Session] = client.Session(s.Session, options...)
		return object{}, nil
	case "append":
		return ofContext(session.Append(ctx, messages, s.appendOptions()...))
	case "pin":
		return ofContext(session.Pin(ctx, s.Name, s.Text))
	case "unpin":
		existed, err := session.Unpin(ctx, s.Name)
		return object{"existed": existed}, err
	case "note":
		note, err := session.Note(ctx, s.Text)
		return ofNote(note).(object), err
	case "fork":
		fork, err := s.fork(ctx, session)
		if err == nil {
			sessions[s.Name] = fork
		}
		return object{}, err
	case "redact":
		removal, err := s.redact(ctx, session)
		return ofRemoval(removal).(object), err
	case "redact_sessions":
		return ofRemovals(client.Redact(ctx, s.Text, s.Labels, s.removalOptions()...))
	case "delete_sessions":
		return ofRemovals(client.Delete(ctx, s.Labels, s.removalOptions()...))
	case "sync":
		return ofContext(session.Sync(ctx, s.Keys, func(i int) (any, error) { return messages[i], nil }))
	case "context":
		return ofContext(session.ContextWithin(ctx, s.MaxTokens))
	case "shorten":
		refusal := errors.New(s.Text)
		shorter, err := session.Shorten(ctx, refusal)
		if err == refusal {
			return object{"error": "providers_own"}, nil
		}
		return ofContext(shorter, err)
	case "calls":
		calls, err := collect(session.CallsFrom(ctx, s.FirstNumber))
		return object{"calls": each(calls, ofCall)}, err
	case "context_at":
		return ofPastContext(session.ContextAt(ctx, s.Number))
	case "rewind":
		if s.Branch != 0 {
			return ofEnd(session.RewindToBranch(ctx, s.Branch, s.last()))
		}
		return ofEnd(session.Rewind(ctx, s.last()))
	case "branches":
		branches, err := collect(session.Branches(ctx))
		return object{"branches": each(branches, ofBranch)}, err
	case "compact":
		return ofCheckpoints(session.Compact(ctx, ""))
	case "checkpoints":
		return ofCheckpoints(collect(session.Checkpoints(ctx)))
	case "info":
		return ofInfo(session.Info(ctx))
	case "update":
		return ofInfo(session.Update(ctx, s.settings()...))
	case "log":
		entries, err := collect(session.BranchLog(ctx, s.Branch, s.FirstSequence, s.last()))
		answer := ofMessages(entries)
		answer["has_times"] = !slices.ContainsFunc(entries, func(m dreamd.Message) bool { return m.CreateTime.IsZero() })
		return answer, err
	case "search":
		search := session.Search
		if s.SetAside {
			search = session.SearchWithBranches
		}
		hits, err := search(ctx, s.Query, 0)
		return object{"hits": each(hits, ofHit)}, err
	case "search_sessions":
		found, err := client.Search(ctx, s.Query, s.Labels, 0)
		hits := each(found.GetHits(), ofHit)
		return object{"hits": hits, "searched_sessions": found.GetSearchedSessions(), "is_partial": found.GetIsPartial()}, err
	case "recall":
		text, err := session.RecallAcross(ctx, s.Arguments, s.Labels)
		return object{"text": text}, err
	case "recall_tool":
		if s.AcrossSessions {
			return object{"tool": dreamd.RecallToolAcross(format)}, nil
		}
		return object{"tool": dreamd.RecallTool(format)}, nil
	case "sessions":
		infos, err := collect(client.Sessions(ctx, s.Labels))
		return object{"session_ids": each(infos, func(info *dreamd.SessionInfo) any { return info.SessionId })}, err
	case "watch":
		for event, err := range session.Watch(ctx) {
			return object{"last_sequence": event.GetLastSequence()}, err
		}
	case "reimport":
		return reimport(ctx, client, session)
	case "delete":
		existed, err := session.Delete(ctx)
		return object{"existed": existed}, err
	}
	return nil, fmt.Errorf("unknown call %q", s.Call)
}

func (s step) fork(ctx context.Context, session *dreamd.Session) (*dreamd.Session, error) {
	if s.LastSequence == nil {
		return session.Fork(ctx, s.Name)
	}
	return session.ForkAt(ctx, s.Name, s.last())
}

func (s step) last() int64 { return *cmp.Or(s.LastSequence, new(int64)) }

func (s step) redact(ctx context.Context, session *dreamd.Session) (*dreamd.Removal, error) {
	if s.Sequences != nil {
		return session.RedactMessages(ctx, s.Branch, s.Sequences, s.removalOptions()...)
	}
	return session.Redact(ctx, s.Text, s.removalOptions()...)
}

func (s step) removalOptions() []dreamd.RemovalOption {
	if s.DryRun {
		return []dreamd.RemovalOption{dreamd.WithDryRun()}
	}
	return nil
}

func reimport(ctx context.Context, client *dreamd.Client, session *dreamd.Session) (object, error) {
	var export bytes.Buffer
	if err := session.Export(ctx, &export); err != nil {
		return nil, err
	}
	if _, err := session.Delete(ctx); err != nil {
		return nil, err
	}
	imported, err := client.Import(ctx, &export)
	return object{"created": imported.GetCreated(), "last_sequence": imported.GetLastSequence()}, err
}

func (s step) appendOptions() []dreamd.AppendOption {
	state := dreamd.TaskState(number(pb.TaskState_value, "TASK_STATE_", s.TaskState))
	options := []dreamd.AppendOption{dreamd.WithTaskState(state), dreamd.WithRequestID(s.RequestID)}
	var named struct{ Model string }
	if json.Unmarshal(s.ReportedUsage, &named) == nil {
		usage := &dreamd.ReportedUsage{Json: string(s.ReportedUsage), Model: named.Model}
		options = append(options, dreamd.WithReportedUsage(usage))
	}
	if s.ExpectedSequence != nil {
		options = append(options, dreamd.WithExpectedSequence(*s.ExpectedSequence))
	}
	return options
}

func (s step) settings() []dreamd.Setting {
	settings := []dreamd.Setting{dreamd.WithLabels(s.Labels)}
	sizes := map[string]func(int64) dreamd.Setting{
		"max_context_tokens":  dreamd.WithMaxContextTokens,
		"window_tokens":       dreamd.WithWindowTokens,
		"dream_tokens":        dreamd.WithDreamTokens,
		"memory_tokens":       dreamd.WithMemoryTokens,
		"model_window_tokens": dreamd.WithModelWindowTokens,
		"max_context_bytes":   dreamd.WithMaxContextBytes,
		"max_context_images":  func(images int64) dreamd.Setting { return dreamd.WithMaxContextImages(int32(images)) },
		"keep_tasks":          func(tasks int64) dreamd.Setting { return dreamd.WithKeepTasks(int32(tasks)) },
	}
	for name, value := range s.Policy {
		if name == "memory_role" {
			role := number(pb.MemoryRole_value, "MEMORY_ROLE_", value.(string))
			settings = append(settings, dreamd.WithMemoryRole(dreamd.MemoryRole(role)))
		} else {
			settings = append(settings, sizes[name](int64(value.(float64))))
		}
	}
	return settings
}
