package dreamd_test

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/dreamd"
)

func TestTwoThousandAppendsAtOnceAllSucceed(t *testing.T) {
	client := connect(t, dreamd.WithTimeout(2*time.Minute))
	var sessions []*dreamd.Session
	for range 20 {
		sessions = append(sessions, client.Session(newID(), dreamd.WithSystem("Be brief.")))
	}
	var writers sync.WaitGroup
	for number := range 2000 {
		writers.Go(func() {
			if _, err := sessions[number%20].Append(t.Context(), user(fmt.Sprint(number))); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	for _, session := range sessions {
		wantEqual(t, must(session.Info(t.Context()))(t).LastSequence, 101)
	}
}

func TestCallThatWaitsForItsTurnEndsWithItsContext(t *testing.T) {
	var arrived, finished sync.WaitGroup
	release := make(chan struct{})
	session := connect(t, intercept("GetContext", func(_, _ any, send func() error) error {
		arrived.Done()
		<-release
		return send()
	})).Session(newID())
	for range 64 {
		arrived.Add(1)
		finished.Go(func() { session.Context(t.Context()) })
	}
	defer finished.Wait()
	defer close(release)
	arrived.Wait()

	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	wantError(t, errorOf(session.Append(ctx, user("Hi"))), context.DeadlineExceeded)
	wantError(t, errorOf(session.StartCompaction(t.Context(), "")), dreamd.ErrNotFound) // it takes no turn
}

// goroutines maps the id of each to its stack.
func goroutines() map[string]string {
	dump, stacks := make([]byte, 16<<20), map[string]string{}
	for _, match := range regexp.MustCompile(`(?m)^goroutine (\d+) .*(?:\n.+)*`).FindAllSubmatch(dump[:runtime.Stack(dump, true)], -1) {
		stacks[string(match[1])] = string(match[0])
	}
	return stacks
}

func TestDroppedClientsLeaveNoGoroutine(t *testing.T) {
	before := goroutines()
	for range 20 {
		client := must(dreamd.NewClient(dreamd.WithAddress(shared.Address)))(t)
		must(client.Session(newID()).Append(t.Context(), user("Hi")))(t)
	}
	for patience := time.Now().Add(time.Minute); ; {
		runtime.GC()
		left := goroutines()
		maps.DeleteFunc(left, func(id, stack string) bool { return before[id] != "" || !strings.Contains(stack, "grpc") })
		if len(left) == 0 {
			return
		} else if time.Now().After(patience) {
			t.Fatalf("%d goroutines are left: %v", len(left), left)
		}
	}
}

func TestSessionKeepsItsClientOpen(t *testing.T) {
	session := must(dreamd.NewClient(dreamd.WithAddress(shared.Address)))(t).Session(newID())
	for range 5 {
		runtime.GC()
		must(session.Append(t.Context(), user("Hi")))(t)
	}
}
