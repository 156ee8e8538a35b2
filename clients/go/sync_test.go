package dreamd_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"example.com/dreamd"
)

func syncAll(t *testing.T, session *dreamd.Session, list ...json.RawMessage) (*dreamd.Context, error) {
	var keys []string
	for _, message := range list {
		keys = append(keys, fmt.Sprintf("%x", sha256.Sum256(message)))
	}
	return session.Sync(t.Context(), keys, func(i int) (any, error) { return list[i], nil })
}

func TestSyncMakesOnlyTheBodiesThatTheSidecarMayLack(t *testing.T) {
	client, id := connect(t), newID()
	sync := func(session *dreamd.Session, list string) string {
		keys, made := strings.Split(list, ""), ""
		prompt := must(session.Sync(t.Context(), keys, func(i int) (any, error) {
			made += keys[i]
			return user(keys[i]), nil
		}))(t)
		var want []json.RawMessage
		for _, key := range keys {
			want = append(want, user(key))
		}
		wantMessages(t, prompt.Messages, want...)
		return made
	}
	session := client.Session(id)
	wantEqual(t, sync(session, "abcdef"), "cdefab")
	wantEqual(t, sync(session, "abcdefg"), "g")
	wantEqual(t, sync(session, "abXdefg"), "Xdefg")
	wantEqual(t, sync(client.Session(id), "abXdefgh"), "efgh")
	wantEqual(t, sync(session, "ab"), "")
}

func TestSyncReportsABodyThatFailsAndRefusesASystemPrompt(t *testing.T) {
	broken := errors.New("broken")
	client, body := connect(t), func(int) (any, error) { return nil, broken }
	wantError(t, errorOf(client.Session(newID()).Sync(t.Context(), []string{"a"}, body)), broken)
	withSystem := client.Session(newID(), dreamd.WithSystem("Be brief."))
	wantError(t, errorOf(syncAll(t, withSystem, user("Hi"))), dreamd.ErrInvalidInput)
}

func TestSyncRefillsASessionThatHasVanished(t *testing.T) {
	client := connect(t)
	session, list := client.Session(newID(), dreamd.WithKeepTasks(3)), []json.RawMessage{user("A"), answer("B"), user("C")}
	must(syncAll(t, session, list[:2]...))(t)
	must(client.Session(session.ID()).Delete(t.Context()))(t)
	wantMessages(t, must(syncAll(t, session, list...))(t).Messages, list...)
	wantEqual(t, must(session.Info(t.Context()))(t).Policy.GetKeepTasks(), 3)
}

func TestStatelessSyncThatChangesThePolicyKeepsValidThinking(t *testing.T) {
	client, id := connect(t), newID()
	sync := func(role dreamd.MemoryRole, list ...json.RawMessage) []dreamd.Message {
		session := client.Session(id, dreamd.WithFormat(dreamd.FormatAnthropic), dreamd.WithMemoryRole(role))
		return must(syncAll(t, session, list...))(t).Messages
	}
	list := []json.RawMessage{user("A"), answer(strings.Repeat("A long answer. ", 300)), user("B"), answer("C"), user("Why?")}
	sync(dreamd.MemoryRoleUser, list...)
	must(client.Session(id).Compact(t.Context(), ""))(t)
	wantEqual(t, sync(dreamd.MemoryRoleUser, list...)[0].Kind, dreamd.KindMemory)
	wantMessages(t, sync(dreamd.MemoryRoleSystem, list...), list[2:]...)

	thoughtful := json.RawMessage(
		`{"role":"assistant","content":[{"type":"thinking","thinking":"Hm.","signature":"c2ln"},{"type":"text","text":"So."}]}`)
	list = append(list, thoughtful)
	wantMessages(t, sync(dreamd.MemoryRoleSystem, list...), list[2:]...)
}
