package dreamd

import (
	"errors"
	"reflect"
	"strings"

	"github.com/tidwall/gjson"
)

// sdkResponse is a part of a response in OpenAI's or Anthropic's SDK. Marshalling one would write out every field that
// the provider left unset, which it refuses in a request.
type sdkResponse interface{ RawJSON() string }

// requestShape reduces a part of a response to what the provider takes back.
func requestShape(response sdkResponse) (string, error) {
	received := gjson.Parse(response.RawJSON())
	// A Chat message's own ToParam would drop the fields that compatible servers need back, such as thought signatures.
	if received.Get("role").Str == "assistant" && !received.Get("type").Exists() {
		return rewrite(received, chatField), nil
	}
	// Each type's ToParam has another result, so no interface can name it.
	if toParam := reflect.ValueOf(response).MethodByName("ToParam"); toParam.IsValid() {
		if shape := toParam.Type(); shape.NumIn() == 0 && shape.NumOut() == 1 {
			return marshal(toParam.Call(nil)[0].Interface())
		}
	}
	if !received.IsObject() {
		return "", errors.New("it is an SDK's response type, but came from no response; use the SDK's Param type")
	}
	return rewrite(received, responsesField), nil
}

func chatField(name string, value gjson.Result) string {
	switch {
	case value.Type == gjson.Null, name == "annotations", name == "tool_calls" && len(value.Array()) == 0:
		return ""
	case name == "audio":
		return value.Get("{id}").Raw
	}
	return value.Raw
}

func responsesField(name string, value gjson.Result) string {
	if name == "created_by" {
		return ""
	}
	return value.Raw
}

// rewrite gives each field of an object, in order, the JSON that replace returns, or drops it if that is empty.
func rewrite(object gjson.Result, replace func(name string, value gjson.Result) string) string {
	var fields []string
	for name, value := range object.ForEach {
		if text := replace(name.Str, value); text != "" {
			fields = append(fields, name.Raw+":"+text)
		}
	}
	return "{" + strings.Join(fields, ",") + "}"
}
