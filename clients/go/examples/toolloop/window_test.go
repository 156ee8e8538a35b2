package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"example.com/dreamd"
)

const (
	window  = 20_000
	refusal = `{"error":{"code":"context_length_exceeded","message":"Your input exceeds the context window of this model."}}`
)

var paste = openai.UserMessage(strings.Repeat("lorem ipsum ", 800))

// meter is a provider that counts about 1.5 times the sidecar's estimate, plus a fixed part, and refuses what passes
// its window.
type meter struct{ tokens, refusals atomic.Int64 }

func (m *meter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	request, tokens := gjson.ParseBytes(body), int64(3000+len(body)/4)
	m.tokens.Store(tokens)
	const message = `{"role":"assistant","content":"Noted."}`
	usage := fmt.Sprintf(`"usage":{"prompt_tokens":%d,"completion_tokens":2}`, tokens)
	whole := `{"choices":[{"message":` + message + `}],` + usage + `}`
	events := []string{`{"object":"chat.completion.chunk","choices":[{"delta":` + message + `}]}`}
	if request.Get("stream_options").Exists() {
		events = append(events, `{"object":"chat.completion.chunk","choices":[],`+usage+`}`)
	}
	if request.Get("input").Exists() {
		whole = fmt.Sprintf(`{"output":[{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Noted."}]}],`+
			`"usage":{"input_tokens":%d,"output_tokens":2}}`, tokens)
		events = []string{`{"type":"response.output_text.delta","delta":"Noted."}`, `{"type":"response.completed","response":` + whole + `}`}
	}
	isStream := request.Get("stream").Bool()
	w.Header().Set("Content-Type", "application/json")
	if tokens > window {
		m.refusals.Add(1)
		whole, events = refusal, []string{refusal}
		if isStream = isStream && request.Get("input").Exists(); !isStream {
			w.WriteHeader(http.StatusBadRequest)
		}
	}
	if !isStream {
		io.WriteString(w, whole)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		fmt.Fprintf(w, "data: %s\n\n", event)
	}
}

func serve(t *testing.T, provider http.Handler) *openai.Client {
	server := httptest.NewServer(provider)
	t.Cleanup(server.Close)
	t.Setenv("OPENAI_BASE_URL", server.URL)
	t.Setenv("OPENAI_API_KEY", "unused")
	return new(openai.NewClient())
}

func chatRequest(prompt *dreamd.Context) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Messages: dreamd.As(prompt.Messages, param.Override[openai.ChatCompletionMessageParamUnion]),
	}
}

func responsesRequest(prompt *dreamd.Context) responses.ResponseNewParams {
	items := dreamd.As(prompt.Messages, param.Override[responses.ResponseInputItemUnionParam])
	return responses.ResponseNewParams{Input: responses.ResponseNewParamsInputUnion{OfInputItemList: items}}
}

func accumulate(ctx context.Context, llm *openai.Client, request openai.ChatCompletionNewParams) (any, error) {
	var streamed openai.ChatCompletionAccumulator
	stream := llm.Chat.Completions.NewStreaming(ctx, request)
	for stream.Next() {
		streamed.AddChunk(stream.Current())
	}
	return &streamed, stream.Err()
}

var ways = map[string]struct {
	format dreamd.Format
	call   func(context.Context, *openai.Client, *dreamd.Context) (any, error)
}{
	"completion": {dreamd.FormatOpenAIChat, func(ctx context.Context, llm *openai.Client, prompt *dreamd.Context) (any, error) {
		return llm.Chat.Completions.New(ctx, chatRequest(prompt))
	}},
	"accumulator": {dreamd.FormatOpenAIChat, func(ctx context.Context, llm *openai.Client, prompt *dreamd.Context) (any, error) {
		request := chatRequest(prompt)
		request.StreamOptions.IncludeUsage = openai.Bool(true)
		return accumulate(ctx, llm, request)
	}},
	"response": {dreamd.FormatOpenAIResponses, func(ctx context.Context, llm *openai.Client, prompt *dreamd.Context) (any, error) {
		return llm.Responses.New(ctx, responsesRequest(prompt))
	}},
	"final event": {dreamd.FormatOpenAIResponses, func(ctx context.Context, llm *openai.Client, prompt *dreamd.Context) (last any, _ error) {
		stream := llm.Responses.NewStreaming(ctx, responsesRequest(prompt))
		for stream.Next() {
			last = stream.Current()
		}
		return last, stream.Err()
	}},
}

func TestWholeResponsesReportUsageAndALongSessionIsRefusedOnce(t *testing.T) {
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			var provider meter
			llm, session := serve(t, &provider), client.Session(t.Name(), dreamd.WithFormat(way.format))
			for range 20 {
				prompt, err := session.Append(t.Context(), paste)
				check(t, err)
				response, err := way.call(t.Context(), llm, prompt)
				if err != nil {
					prompt, err = session.Shorten(t.Context(), fmt.Errorf("calling the model: %w", err))
					check(t, err)
					response, err = way.call(t.Context(), llm, prompt)
				}
				check(t, err)
				next, err := session.Append(t.Context(), response)
				check(t, err)
				want(t, gjson.Get(next.Messages[len(next.Messages)-1].JSON, "role").Str, "assistant")
				if off := next.Usage.RequestTokens - provider.tokens.Load(); next.LastSequence == 2 && (off < 0 || off > 100) {
					t.Errorf("the prediction is %d tokens off", off)
				}
			}
			want(t, fmt.Sprint(provider.refusals.Load()), "1")
		})
	}
}

func TestAccumulatorWithoutUsageReportsNone(t *testing.T) {
	llm, session := serve(t, &meter{}), client.Session(t.Name())
	prompt, err := session.Append(t.Context(), paste)
	check(t, err)
	streamed, err := accumulate(t.Context(), llm, chatRequest(prompt))
	check(t, err)
	next, err := session.Append(t.Context(), streamed)
	check(t, err)
	want(t, next.Messages[1].JSON, `{"content":"Noted.","role":"assistant"}`)
	want(t, fmt.Sprint(next.Usage.RequestTokens-prompt.Usage.RequestTokens), fmt.Sprint(next.Messages[1].Tokens))
}

func TestExampleGetsPastARefusal(t *testing.T) {
	var provider meter
	serve(t, &provider)
	answer, err := ask(t.Context(), "model", t.Name(), strings.Repeat("lorem ipsum ", 6000))
	check(t, err)
	want(t, fmt.Sprint(answer, provider.refusals.Load()), "Noted.1")
}

func TestPieceOfAStreamIsRefusedWithWhatToPass(t *testing.T) {
	llm, session := serve(t, &meter{}), client.Session(t.Name())
	prompt, err := session.Append(t.Context(), paste)
	check(t, err)
	chunks := llm.Chat.Completions.NewStreaming(t.Context(), chatRequest(prompt))
	events := llm.Responses.NewStreaming(t.Context(), responsesRequest(prompt))
	defer chunks.Close()
	defer events.Close()
	chunks.Next()
	events.Next()
	for _, piece := range []any{chunks, chunks.Current(), events.Current()} {
		if _, err := session.Append(t.Context(), piece); !errors.Is(err, dreamd.ErrInvalidInput) || !strings.Contains(err.Error(), "Accumulator") {
			t.Errorf("a %T gave %v", piece, err)
		}
	}
}

func TestShortenReadsTheStatusAndBodyOfTheSDKsError(t *testing.T) {
	for name, answer := range map[string]struct {
		status    int
		body      string
		isTooLong bool
	}{
		"413 without a body": {413, "", true},
		"413 from a proxy":   {413, "<html>nginx</html>", true},
		"no error field":     {400, `{"object":"error","message":"This model's maximum context length is 4096 tokens."}`, true},
		"other cause":        {400, `{"error":{"message":"There is no such tool."}}`, false},
	} {
		t.Run(name, func(t *testing.T) {
			llm := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, answer.body, answer.status) }))
			session := client.Session(t.Name())
			prompt, err := session.Append(t.Context(), openai.UserMessage(strings.Repeat("lorem ipsum ", 3000)))
			check(t, err)
			_, refused := llm.Chat.Completions.New(t.Context(), chatRequest(prompt))
			shorter, err := session.Shorten(t.Context(), refused)
			if answer.isTooLong && (err != nil || shorter.Usage.ContextTokens >= prompt.Usage.ContextTokens) || !answer.isTooLong && err != refused {
				t.Errorf("%v gave %v", refused, err)
			}
		})
	}
}
