package main

import (
	"errors"
	"fmt"
	"iter"
	"log"
	"strings"

	"example.com/dreamd"
	pb "example.com/dreamd/gen/dreamdv1"
)

type object = map[string]any

func ofError(err error) object {
	if stored, ok := errors.AsType[*dreamd.OverBudgetError](err); ok {
		return object{"error": "over_budget", "rewind_to": stored.RewindTo}
	}
	if errors.Is(err, dreamd.ErrOverBudget) {
		return object{"error": "over_budget"}
	}
	for name, kind := range map[string]error{
		"invalid_input":  dreamd.ErrInvalidInput,
		"not_found":      dreamd.ErrNotFound,
		"already_exists": dreamd.ErrAlreadyExists,
		"conflict":       dreamd.ErrConflict,
		"wrong_state":    dreamd.ErrWrongState,
	} {
		if errors.Is(err, kind) {
			return object{"error": name}
		}
	}
	log.Fatal(err)
	return nil
}

func ofMessages(messages []dreamd.Message) object {
	return object{
		"messages":  each(messages, func(m dreamd.Message) any { return m.JSON }),
		"sequences": each(messages, func(m dreamd.Message) any { return m.Sequence }),
	}
}

func ofContext(prompt *dreamd.Context, err error) (object, error) {
	if err != nil {
		return nil, err
	}
	answer := ofMessages(prompt.Messages)
	answer["kinds"] = each(prompt.Messages, func(m dreamd.Message) any { return word(m.Kind, "KIND_") })
	answer["system"] = append([]dreamd.Message{}, prompt.System...)
	answer["last_sequence"] = prompt.LastSequence
	answer["context_tokens"] = prompt.Usage.GetContextTokens()
	return answer, nil
}

func ofPastContext(past *dreamd.PastContext, err error) (object, error) {
	if err != nil {
		return nil, err
	}
	answer, err := ofContext(&past.Context, nil)
	answer["call"], answer["is_exact"] = ofCall(past.Call), past.IsExact
	return answer, err
}

func ofCall(call *dreamd.Call) any {
	answer := object{
		"number": call.Number, "has_time": call.CreateTime != nil, "last_sequence": call.LastSequence,
		"context_tokens": call.ContextTokens, "history_tokens": call.HistoryTokens, "memory_tokens": call.MemoryTokens,
		"stood_tokens": call.StoodTokens, "checkpoint": call.Checkpoint, "branch": call.Branch,
		"memory_last_sequence": call.MemoryLastSequence, "tail_first_sequence": call.TailFirstSequence,
		"bill": nil, "cache_break": nil,
	}
	if bill := call.Bill; bill != nil {
		answer["bill"] = object{
			"sent": ofInput(bill.Sent), "baseline": ofInput(bill.Baseline), "output_tokens": bill.OutputTokens,
			"is_measured": bill.IsMeasured, "model": bill.Model, "is_long_lived": bill.IsLongLived,
		}
	}
	if call.CacheBreak != dreamd.CacheBreakNone {
		answer["cache_break"] = word(call.CacheBreak, "CACHE_BREAK_")
	}
	return answer
}

func ofInput(tokens *dreamd.InputTokens) object {
	return object{"total": tokens.Total, "cache_read": tokens.CacheRead, "cache_write": tokens.CacheWrite}
}

func ofInfo(info *dreamd.SessionInfo, err error) (object, error) {
	if err != nil {
		return nil, err
	}
	policy := object{
		"max_context_tokens":  info.Policy.MaxContextTokens,
		"window_tokens":       info.Policy.WindowTokens,
		"dream_tokens":        info.Policy.DreamTokens,
		"memory_tokens":       info.Policy.MemoryTokens,
		"keep_tasks":          info.Policy.KeepTasks,
		"model_window_tokens": info.Policy.ModelWindowTokens,
		"max_context_images":  info.Policy.MaxContextImages,
		"max_context_bytes":   info.Policy.MaxContextBytes,
		"memory_role":         nil,
	}
	if role := info.Policy.GetMemoryRole(); role != pb.MemoryRole_MEMORY_ROLE_UNSPECIFIED {
		policy["memory_role"] = word(role, "MEMORY_ROLE_")
	}
	if info.Labels == nil {
		info.Labels = map[string]string{}
	}
	return object{
		"format":        word(info.Format, "FORMAT_"),
		"last_sequence": info.LastSequence,
		"labels":        info.Labels,
		"policy":        policy,
		"memory":        info.Memory,
		"calls":         info.Calls,
		"pins":          append([]string{}, info.Pins...),
		"notes":         each(info.Notes, ofNote),
	}, nil
}

func ofNote(note *dreamd.Note) any {
	return object{"name": note.GetName(), "text": note.GetText(), "last_sequence": note.GetLastSequence()}
}

func ofRemoval(removal *dreamd.Removal) any {
	return object{"session_id": removal.GetSessionId(), "messages": removal.GetMessages(), "notes": removal.GetNotes()}
}

func ofRemovals(removals []*dreamd.Removal, err error) (object, error) {
	return object{"removals": each(removals, ofRemoval)}, err
}

func ofCheckpoints(checkpoints []*dreamd.Checkpoint, err error) (object, error) {
	return object{"checkpoints": each(checkpoints, func(c *dreamd.Checkpoint) any {
		return object{
			"name": c.Name, "state": word(c.State, "STATE_"), "first_sequence": c.FirstSequence, "last_sequence": c.LastSequence,
		}
	})}, err
}

func ofHit(hit *dreamd.Hit) any {
	return object{
		"session_id": hit.SessionId, "sequence": hit.Sequence, "role": hit.Role, "snippet": hit.Snippet,
		"branch": hit.Branch, "exact": hit.Exact, "has_time": hit.CreateTime.GetSeconds() > 0,
	}
}

func ofBranch(branch *dreamd.Branch) any {
	return object{"branch": branch.Branch, "first_sequence": branch.FirstSequence, "last_sequence": branch.LastSequence}
}

func ofEnd(last int64, err error) (object, error) { return object{"last_sequence": last}, err }

func word(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

func number(values map[string]int32, prefix, word string) int32 {
	return values[prefix+strings.ToUpper(word)]
}

func each[T any](items []T, convert func(T) any) []any {
	converted := []any{}
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

func collect[T any](items iter.Seq2[T, error]) ([]T, error) {
	var all []T
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}
