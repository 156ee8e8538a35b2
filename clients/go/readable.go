package dreamd

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

var (
	opaqueKeys     = []string{"signature", "thought_signature", "encrypted_content", "encrypted_index", "base64"}
	opaqueTypes    = []string{"base64", "redacted_thinking", "image_generation_call"}
	payloads       = []string{"data", "result"}
	unlabelledKeys = []string{"content", "text", "output"}
	base64URL      = regexp.MustCompile(`^data:[\w/+.=;-]{0,200};base64,`)
	// An escaped backslash, a surrogate pair, or half of one.
	surrogateEscape = regexp.MustCompile(`\\\\|\\u(?i:d[89ab]..)\\u(?i:d[c-f]..)|\\u(?i:d[89a-f]..)`)
)

// readable shows a message of any format as `key: value` lines, with its text unescaped and without media or
// signatures. The scenario holds it to the other clients' spelling.
func readable(message string) string {
	// UTF-8 cannot hold half a surrogate pair, so it is shown as its escape.
	message = surrogateEscape.ReplaceAllStringFunc(message, func(escape string) string {
		if len(escape) == len(`\ud800`) {
			return `\` + strings.ToLower(escape)
		}
		return escape
	})
	return strings.Join(appendLines(nil, "", gjson.Parse(message)), "\n")
}

func appendLines(lines []string, key string, value gjson.Result) []string {
	switch {
	case value.IsObject():
		isOpaque := slices.Contains(opaqueTypes, value.Get("type").Str) || key == "input_audio"
		for name, child := range value.ForEach {
			switch name := name.Str; {
			case name == "input" && child.Type != gjson.String:
				lines = append(lines, "input: "+spaced(child))
			case slices.Contains(opaqueKeys, name), isOpaque && slices.Contains(payloads, name), name == "type" && child.Str == "text":
			default:
				lines = appendLines(lines, name, child)
			}
		}
	case value.IsArray():
		for _, child := range value.ForEach {
			lines = appendLines(lines, key, child)
		}
	case value.Type == gjson.String && slices.Contains(unlabelledKeys, key):
		lines = append(lines, value.Str)
	case base64URL.MatchString(value.Str):
		lines = append(lines, key+": (media)")
	case value.Type == gjson.String:
		lines = append(lines, key+": "+value.Str)
	case value.Type == gjson.Number:
		lines = append(lines, key+": "+value.Raw)
	case value.IsBool():
		lines = append(lines, key+": "+value.Type.String())
	}
	return lines
}

// spaced writes JSON on one line, with a space after each colon and comma, and no needless escape.
func spaced(value gjson.Result) string {
	if value.Type == gjson.String {
		text, _ := marshal(value.Str) // strings always marshal
		return text
	}
	if value.Type != gjson.JSON {
		return value.Raw
	}
	var parts []string
	for name, child := range value.ForEach {
		if value.IsObject() {
			parts = append(parts, spaced(name)+": "+spaced(child))
		} else {
			parts = append(parts, spaced(child))
		}
	}
	if value.IsObject() {
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return "[" + strings.Join(parts, ", ") + "]"
}
