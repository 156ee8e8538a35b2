package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"example.com/dreamd"
	"example.com/dreamd/internal/sidecar"
)

var client *dreamd.Client

func TestMain(m *testing.M) {
	sidecar.ClearEnvironment()
	running, err := sidecar.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer running.Kill()
	os.Setenv("DREAMD_ADDRESS", running.Address)
	if client, err = dreamd.NewClient(); err != nil {
		log.Panic(err)
	}
	m.Run()
}

// standIn plays a provider that gives these replies in turn, and passes on the requests that it gets.
func standIn(t *testing.T, replies ...string) <-chan gjson.Result {
	requests := make(chan gjson.Result, len(replies))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"choices":[{"message":%s}]}`, replies[len(requests)])
		requests <- gjson.ParseBytes(body)
	}))
	t.Cleanup(server.Close)
	t.Setenv("OPENAI_BASE_URL", server.URL)
	t.Setenv("OPENAI_API_KEY", "unused")
	return requests
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestModelRecallsWhatWasCompactedAndGetsItsOwnFieldsBack(t *testing.T) {
	const calls = `[{"id":"a","type":"function","function":{"name":"recall","arguments":"{\"sequence\":3,\"neighbours\":0}"},` +
		`"extra_content":{"google":{"thought_signature":"c2ln"}}},` +
		`{"id":"b","type":"function","function":{"name":"clock","arguments":"{}"}}]`
	story := strings.Repeat("Once upon a time. ", 200) + "The end."
	requests := standIn(t,
		`{"role":"assistant","content":"`+story+`"}`,
		`{"role":"assistant","content":"You are welcome.","refusal":null,"annotations":[],"tool_calls":[]}`,
		`{"role":"assistant","content":null,"tool_calls":`+calls+`,"seed":9007199254740993}`,
		`{"role":"assistant","content":"It ended well."}`)
	for _, question := range []string{"Tell a story.", "Thanks."} {
		_, err := ask(t.Context(), "model", t.Name(), question)
		check(t, err)
	}
	_, err := client.Session(t.Name()).Compact(t.Context(), "")
	check(t, err)
	answer, err := ask(t.Context(), "model", t.Name(), "How did it end?")
	check(t, err)

	want(t, answer, "It ended well.")
	for range 3 {
		<-requests
	}
	last := <-requests
	want(t, last.Get("tools.#.function.name").Raw, `["recall","clock"]`)
	want(t, last.Get("messages.#.role").Raw, `["system","user","user","assistant","user","assistant","tool","tool"]`)
	want(t, last.Get("messages.3").Raw, `{"role":"assistant","content":"You are welcome."}`)
	want(t, last.Get("messages.5").Raw, `{"role":"assistant","tool_calls":`+calls+`,"seed":9007199254740993}`)
	want(t, last.Get("messages.6.content").Str, "#3\nrole: assistant\n"+story)
}

// stored appends a reply to a new session, and returns it as the next request would hold it.
func stored(t *testing.T, format dreamd.Format, reply any) string {
	prompt, err := client.Session(t.Name(), dreamd.WithFormat(format)).Append(t.Context(), reply)
	check(t, err)
	text, err := json.Marshal(prompt.Messages)
	check(t, err)
	return string(text)
}

func TestStreamedReplyIsStoredInItsRequestShape(t *testing.T) {
	var streamed openai.ChatCompletionAccumulator
	for _, delta := range []string{
		`{"role":"assistant","tool_calls":[{"index":0,"id":"a","type":"function","function":{"name":"clock","arguments":"{"}}]}`,
		`{"tool_calls":[{"index":0,"function":{"arguments":"}"}}]}`,
	} {
		var chunk openai.ChatCompletionChunk
		check(t, json.Unmarshal([]byte(`{"id":"1","choices":[{"index":0,"delta":`+delta+`}]}`), &chunk))
		streamed.AddChunk(chunk)
	}
	want(t, stored(t, dreamd.FormatOpenAIChat, streamed.Choices[0].Message),
		`[{"tool_calls":[{"id":"a","function":{"arguments":"{}","name":"clock"},"type":"function"}],"role":"assistant"}]`)
}

func TestWholeResponseIsStoredAsItsMessage(t *testing.T) {
	var completion openai.ChatCompletion
	check(t, json.Unmarshal([]byte(`{"id":"1","choices":[{"message":{"role":"assistant","content":"Hi","extra":1}}]}`), &completion))
	want(t, stored(t, dreamd.FormatOpenAIChat, &completion), `[{"role":"assistant","content":"Hi","extra":1}]`)
}

func TestEditedReplyIsStoredWithItsEdit(t *testing.T) {
	var reply openai.ChatCompletionMessage
	check(t, json.Unmarshal([]byte(`{"role":"assistant","content":"Hi"}`), &reply))
	reply.Content = "Hello"
	want(t, stored(t, dreamd.FormatOpenAIChat, reply), `[{"content":"Hello","role":"assistant"}]`)
}

func TestSpokenReplyIsStoredByItsID(t *testing.T) {
	var reply openai.ChatCompletionMessage
	check(t, json.Unmarshal([]byte(`{"role":"assistant","audio":{"id":"a","data":"QUJD","transcript":"Hi","expires_at":1}}`), &reply))
	want(t, stored(t, dreamd.FormatOpenAIChat, &reply), `[{"role":"assistant","audio":{"id":"a"}}]`)
}

func TestResponsesOutputIsStoredItemByItem(t *testing.T) {
	const items = `[{"type":"reasoning","id":"r","summary":[],"encrypted_content":"c2ln"},` +
		`{"type":"function_call","call_id":"a","name":"clock","arguments":"{}"%s}]`
	var response responses.Response
	check(t, json.Unmarshal(fmt.Appendf(nil, `{"output":`+items+`}`, `,"created_by":"model"`), &response))
	want(t, stored(t, dreamd.FormatOpenAIResponses, response.Output), fmt.Sprintf(items, ""))
}
