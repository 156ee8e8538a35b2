package dreamd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// RecallToolName is the name by which a model calls the tool of [RecallTool].
const RecallToolName = "recall"

// Sizes are in Unicode code points, so that an offset means the same to every client.
const (
	pageChars      = 8000
	excerptChars   = 500
	leadInChars    = 200
	queryChars     = 1000
	mostHits       = 8
	mostNeighbours = 3
)

const (
	recallHow   = `Call recall with {"query": "words, a path or an id"} to search, or {"sequence": N} to read message #N.`
	recallNamed = `"name":"` + RecallToolName + `","description":"` +
		"Gets back earlier messages of this conversation, including those that were summarised or shortened. " +
		"Give `query` to search them all, or `sequence` to read message #N word for word. " +
		"Give both to read a long message from where the query occurs in it." + `"`
	recallSchema = `{"type":"object","properties":{` +
		`"query":{"type":"string","description":"Words, a question, a path or an id. Plain text."},` +
		`"sequence":{"type":"integer","description":"The N of the message #N to read."},` +
		`"offset":{"type":"integer","description":"The character of a long message to read on from."},` +
		`"neighbours":{"type":"integer","description":"How many messages to preview on each side: 0 to 3, 1 by default."}` +
		`},"additionalProperties":false}`
)

var numberInText = regexp.MustCompile(`^\s*#?([0-9]{1,15})\s*$`)

// RecallTool returns the definition of a tool with which a model gets back anything that its memory or a shortened
// output points to. Answer its calls with [Session.Recall].
func RecallTool(format Format) json.RawMessage {
	switch format {
	case FormatAnthropic:
		return json.RawMessage(`{` + recallNamed + `,"input_schema":` + recallSchema + `}`)
	case FormatOpenAIResponses:
		return json.RawMessage(`{"type":"function",` + recallNamed + `,"parameters":` + recallSchema + `,"strict":false}`)
	}
	return json.RawMessage(`{"type":"function","function":{` + recallNamed + `,"parameters":` + recallSchema + `}}`)
}

// Recall answers a call of the recall tool, given the arguments as the model wrote them. The model's mistakes get a
// text that helps it on. An error, such as an outage, is the application's to handle.
func (s *Session) Recall(ctx context.Context, arguments string) (string, error) {
	text, err := s.recall(ctx, arguments)
	if mistake, ok := errors.AsType[*failure](err); ok && mistake.kind == ErrInvalidInput {
		return fmt.Sprintf("Error: %s. %s", mistake.text, recallHow), nil
	}
	if errors.Is(err, ErrNotFound) {
		return "This conversation has no earlier messages.", nil
	}
	return text, err
}

func (s *Session) recall(ctx context.Context, arguments string) (string, error) {
	if !json.Valid([]byte(arguments)) {
		return "", invalid("the arguments are not valid JSON")
	}
	fields := gjson.Parse(arguments)
	if !fields.IsObject() {
		return "", invalid("the arguments are not a JSON object")
	}
	query := head(strings.TrimSpace(fields.Get("query").String()), queryChars)
	switch sequence, err := wholeNumber(fields, "sequence", 0); {
	case err != nil:
		return "", err
	case sequence > 0:
		return s.recallMessage(ctx, fields, sequence, query)
	case query != "":
		return s.recallMatches(ctx, query)
	}
	return recallHow, nil
}

func wholeNumber(fields gjson.Result, name string, otherwise int64) (int64, error) {
	value := fields.Get(name)
	if value.String() == "" {
		return otherwise, nil
	}
	if digits := numberInText.FindStringSubmatch(value.Str); digits != nil {
		return strconv.ParseInt(digits[1], 10, 64)
	}
	if value.Type == gjson.Number && value.Num >= 0 && value.Num < 1<<53 && value.Num == math.Trunc(value.Num) {
		return int64(value.Num), nil
	}
	return 0, invalid("`%s` must be one whole number, not below 0", name)
}

func (s *Session) recallMatches(ctx context.Context, query string) (string, error) {
	hits, err := s.Search(ctx, query, 2*mostHits)
	if err != nil {
		return "", err
	}
	var lines []string
	for _, hit := range hits {
		// The call that asks for this search is in the log too, and matches it perfectly.
		isRecall := hit.Role == "assistant" && strings.Contains(hit.Snippet, RecallToolName+" {")
		if !isRecall && len(lines) < mostHits {
			snippet := strings.Join(strings.Fields(hit.Snippet), " ")
			lines = append(lines, fmt.Sprintf("#%d %s: %s", hit.Sequence, hit.Role, head(snippet, excerptChars)))
		}
	}
	if lines == nil {
		return "No message matches. Try other words, or a part of a path or an id.", nil
	}
	return "Best matches first. Give `sequence` to read one in full.\n" + strings.Join(lines, "\n"), nil
}

func (s *Session) recallMessage(ctx context.Context, fields gjson.Result, sequence int64, query string) (string, error) {
	offset, err := wholeNumber(fields, "offset", 0)
	if err != nil {
		return "", err
	}
	reach := int64(1)
	if offset > 0 {
		reach = 0
	}
	if reach, err = wholeNumber(fields, "neighbours", reach); err != nil {
		return "", err
	}
	reach = min(reach, mostNeighbours)
	var parts []string
	found := false
	for message, err := range s.Log(ctx, max(1, sequence-reach), sequence+reach) {
		if err != nil {
			return "", err
		}
		if text := readable(message.JSON); message.Sequence == sequence {
			parts, found = append(parts, page(sequence, text, int(min(offset, math.MaxInt32)), query)), true
		} else {
			parts = append(parts, preview(message.Sequence, text))
		}
	}
	if !found {
		return fmt.Sprintf("There is no message #%d. %s", sequence, recallHow), nil
	}
	return strings.Join(parts, "\n\n"), nil
}

func page(sequence int64, text string, offset int, query string) string {
	length := utf8.RuneCountInString(text)
	if offset > 0 && offset >= length {
		return fmt.Sprintf("#%d has only %d characters.", sequence, length)
	}
	note := ""
	if query != "" && length > pageChars {
		// Lowering maps one code point to one, so the count before the match holds for the text too.
		if before, _, found := strings.Cut(strings.ToLower(tail(text, offset)), strings.ToLower(query)); found {
			offset += max(0, utf8.RuneCountInString(before)-leadInChars)
		} else {
			note = "; the query does not occur from here on"
		}
	}
	end := min(length, offset+pageChars)
	if end-offset == length {
		return fmt.Sprintf("#%d\n%s", sequence, text)
	}
	shown := head(tail(text, offset), pageChars)
	if end < length {
		shown += fmt.Sprintf("\n"+`[Read on with {"sequence": %d, "offset": %d}]`, sequence, end)
	}
	return fmt.Sprintf("#%d (characters %d to %d of %d%s)\n%s", sequence, offset, end, length, note, shown)
}

func preview(sequence int64, text string) string {
	if length := utf8.RuneCountInString(text); length > excerptChars {
		return fmt.Sprintf("#%d (the first %d of %d characters)\n%s", sequence, excerptChars, length, head(text, excerptChars))
	}
	return fmt.Sprintf("#%d\n%s", sequence, text)
}

func head(text string, chars int) string {
	for at := range text {
		if chars == 0 {
			return text[:at]
		}
		chars--
	}
	return text
}

func tail(text string, skippedChars int) string { return text[len(head(text, skippedChars)):] }
