package dreamd_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"example.com/dreamd"
	pb "example.com/dreamd/gen/dreamdv1"
)

// wantPrediction allows for the short reply that the context has gained since the provider counted.
func wantPrediction(t *testing.T, prompt *dreamd.Context, tokens int64) {
	t.Helper()
	if got := prompt.Usage.RequestTokens; got < tokens || got > tokens+50 {
		t.Fatalf("predicted %d tokens after a report of %d", got, tokens)
	}
}

func TestUsageIsReportedAsFiguresOrAsTheProvidersObject(t *testing.T) {
	client := connect(t)
	for _, usage := range []any{
		&dreamd.ReportedUsage{InputTokens: 700}, json.RawMessage(`{"prompt_tokens":700}`), map[string]int{"input_tokens": 700},
	} {
		appended := client.Session(newID())
		must(appended.Append(t.Context(), user("Hi"), dreamd.WithReportedUsage(nil)))(t)
		report, finish := dreamd.WithReportedUsage(usage), dreamd.WithTaskState(dreamd.TaskFinished)
		wantPrediction(t, must(appended.Append(t.Context(), answer("Hello"), report, finish))(t), 700)

		synced := client.Session(newID())
		body := func(at int) (any, error) { return []any{user("Hi"), answer("Hello")}[at], nil }
		must(synced.Sync(t.Context(), []string{"a"}, body))(t)
		wantPrediction(t, must(synced.Sync(t.Context(), []string{"a", "b"}, body, report, finish))(t), 700)
	}
	wantError(t, errorOf(client.Session(newID()).Append(t.Context(), user("Hi"), dreamd.WithReportedUsage(700))), dreamd.ErrInvalidInput)
}

// editedMessage is like a Message of Anthropic's SDK that no longer matches the JSON that it came as.
type editedMessage struct {
	Model string         `json:"model"`
	Usage map[string]int `json:"usage"`
}

func (editedMessage) RawJSON() string          { return "" }
func (editedMessage) ToParam() json.RawMessage { return answer("Hello") }

func TestEditedMessageKeepsItsUsage(t *testing.T) {
	session := connect(t).Session(newID(), dreamd.WithFormat(dreamd.FormatAnthropic))
	must(session.Append(t.Context(), user("Hi")))(t)
	reply := editedMessage{"model", map[string]int{"input_tokens": 100, "cache_read_input_tokens": 600}}
	prompt := must(session.Append(t.Context(), reply))(t)
	wantMessages(t, prompt.Messages, user("Hi"), answer("Hello"))
	wantPrediction(t, prompt, 700)
}

func TestBodyThatEchoesThePromptStillShortens(t *testing.T) {
	paste := strings.Repeat("lorem ipsum ", 5000)
	session := connect(t).Session(newID())
	must(session.Append(t.Context(), user(paste)))(t)
	body := fmt.Errorf(`{"echo":[%q],"error":{"message":"prompt is too long: 30000 tokens > 20000 maximum"}}`, paste)
	wantEqual(t, must(session.Shorten(t.Context(), body))(t).Messages[0].Kind, dreamd.KindShortened)
}

// sdkError is like an error of Anthropic's SDK.
type sdkError struct {
	StatusCode int
	body       string
}

func (e *sdkError) Error() string   { return "POST /?key=secret: " + e.body }
func (e *sdkError) RawJSON() string { return e.body }

func TestOtherErrorsComeBackAndOnlyTheirStatusAndBodyAreSent(t *testing.T) {
	var sent []string
	session := connect(t, intercept("GetContext", func(request, _ any, send func() error) error {
		sent = append(sent, request.(*pb.GetContextRequest).ProviderError)
		return send()
	})).Session(newID())
	must(session.Append(t.Context(), user("Hi")))(t)
	for _, given := range []error{
		&sdkError{529, "Overloaded"},
		&sdkError{401, "No such key: secret"},
		&url.Error{Op: "Post", URL: "/?key=secret", Err: errors.New("refused")},
		errors.New(strings.Repeat("é", 50_000)),
	} {
		if _, err := session.Shorten(t.Context(), given); err != given {
			t.Errorf("a %T gave %v", given, err)
		}
	}
	wantEqual(t, sent, []string{"Error code: 529 - Overloaded", strings.Repeat("é", 2000)})
	wantError(t, errorOf(session.Shorten(t.Context(), nil)), dreamd.ErrInvalidInput)
}

func TestFailedShortenKeepsTheProvidersError(t *testing.T) {
	client, given := connect(t), errors.New("Overloaded")
	client.Close()
	_, err := client.Session(newID()).Shorten(t.Context(), given)
	wantError(t, err, dreamd.ErrClosed)
	wantError(t, err, given)
}

func TestLimitsOfTheModelAreStoredWithThePolicy(t *testing.T) {
	session := connect(t).Session(newID(),
		dreamd.WithModelWindowTokens(64_000), dreamd.WithMaxContextImages(5), dreamd.WithMaxContextBytes(3_000_000))
	wantEqual(t, must(session.Append(t.Context(), user("Hi")))(t).Usage.ModelWindowTokens, 64_000)
	policy := must(session.Info(t.Context()))(t).Policy
	wantEqual(t, fmt.Sprint(policy.GetMaxContextImages(), policy.GetMaxContextBytes()), "5 3000000")
}
