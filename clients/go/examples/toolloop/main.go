// Command toolloop answers a question with OpenAI's SDK and tools, in a session that lasts from run to run.
//
//	OPENAI_API_KEY=... go run ./toolloop -model MODEL "What time is it?"
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/param"

	"example.com/dreamd"
)

const mostSteps = 20

var tools = []openai.ChatCompletionToolUnionParam{
	param.Override[openai.ChatCompletionToolUnionParam](dreamd.RecallTool(dreamd.FormatOpenAIChat)),
	openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
		Name:        "clock",
		Description: openai.String("Gives the date and time."),
	}),
}

func main() {
	model := flag.String("model", "", "the model's name")
	sessionID := flag.String("session", "toolloop", "the conversation to continue")
	flag.Parse()
	if *model == "" || flag.NArg() != 1 {
		log.Fatal("usage: toolloop -model MODEL [-session ID] QUESTION")
	}
	answer, err := ask(context.Background(), *model, *sessionID, flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(answer)
}

func ask(ctx context.Context, model, sessionID, question string) (string, error) {
	llm := openai.NewClient()
	client, err := dreamd.NewClient()
	if err != nil {
		return "", err
	}
	defer client.Close()
	session := client.Session(sessionID, dreamd.WithSystem("You are a concise assistant."))

	complete := func(prompt *dreamd.Context) (*openai.ChatCompletion, error) {
		return llm.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{
			Model:    model,
			Messages: dreamd.As(prompt.Messages, param.Override[openai.ChatCompletionMessageParamUnion]),
			Tools:    tools,
		})
	}

	news := []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)}
	for range mostSteps {
		prompt, err := session.Append(ctx, news)
		if err != nil {
			return "", err
		}
		completion, err := complete(prompt)
		if err != nil {
			// Shorten returns the same error unless it says that the request was too long.
			if prompt, err = session.Shorten(ctx, err); err == nil {
				completion, err = complete(prompt)
			}
		}
		if err != nil {
			return "", err
		}
		if _, err := session.Append(ctx, completion); err != nil {
			return "", err
		}
		reply := completion.Choices[0].Message
		if len(reply.ToolCalls) == 0 {
			return reply.Content, nil
		}
		news = nil
		for _, call := range reply.ToolCalls {
			output, err := runTool(ctx, session, call.Function.Name, call.Function.Arguments)
			if err != nil {
				return "", err
			}
			news = append(news, openai.ToolMessage(output, call.ID))
		}
	}
	return "", fmt.Errorf("no answer after %d steps", mostSteps)
}

func runTool(ctx context.Context, session *dreamd.Session, name, arguments string) (string, error) {
	switch name {
	case dreamd.RecallToolName:
		return session.Recall(ctx, arguments)
	case "clock":
		return time.Now().Format(time.RFC1123), nil
	}
	return "There is no such tool.", nil
}
