// Package toolbox is the plumbing that both example agents share: offering tools to a model,
// checking its calls, and answering them.
package toolbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/backstep-dev/backstep/sdk"
)

// Tool is a function that a model may call.
type Tool struct {
	name       string
	definition openai.ChatCompletionToolUnionParam
	schema     *jsonschema.Schema
}

// Define describes a tool. It panics when schema is not a JSON Schema.
func Define(name, description, schema string) Tool {
	var parameters map[string]any
	compiler, location := jsonschema.NewCompiler(), "tool:"+name
	if err := errors.Join(json.Unmarshal([]byte(schema), &parameters), compiler.AddResource(location, parameters)); err != nil {
		panic(fmt.Sprintf("schema of %s: %v", name, err))
	}
	definition := openai.FunctionDefinitionParam{Name: name, Description: openai.String(description), Parameters: parameters}
	return Tool{name: name, definition: openai.ChatCompletionFunctionTool(definition), schema: compiler.MustCompile(location)}
}

// Box is the tools of one agent.
type Box []Tool

// Definitions returns the tools as a request offers them.
func (b Box) Definitions() []openai.ChatCompletionToolUnionParam {
	var definitions []openai.ChatCompletionToolUnionParam
	for _, tool := range b {
		definitions = append(definitions, tool.definition)
	}
	return definitions
}

// Accept checks a model's call against the tool's schema, and decodes its arguments into target.
// The error is worded for the model.
func (b Box) Accept(request openai.ChatCompletionMessageToolCallUnion, target any) (sdk.ToolCall, error) {
	name, text := request.Function.Name, request.Function.Arguments
	call := sdk.ToolCall{Name: name, ID: request.ID, Arguments: text}
	for _, tool := range b {
		if tool.name != name {
			continue
		}
		arguments, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return call, fmt.Errorf("the arguments are not valid JSON: %w", err)
		}
		if err := tool.schema.Validate(arguments); err != nil {
			// The first line only names the schema.
			_, causes, _ := strings.Cut(err.Error(), "\n- ")
			return call, fmt.Errorf("invalid arguments: %s", causes)
		}
		return call, json.Unmarshal([]byte(text), target)
	}
	return call, fmt.Errorf("there is no tool named %s", name)
}

// Answer returns the message that gives a call's result, or its error, back to the model.
func Answer(callID string, result json.RawMessage, err error) openai.ChatCompletionMessageParamUnion {
	if err != nil {
		return openai.ToolMessage("Error: "+err.Error(), callID)
	}
	return openai.ToolMessage(string(result), callID)
}

// Ask makes one model call, recorded in the run of ctx, and returns its first choice.
func Ask(ctx context.Context, chat *openai.ChatCompletionService, request openai.ChatCompletionNewParams) (openai.ChatCompletionChoice, error) {
	completion, err := chat.New(ctx, request, option.WithMiddleware(sdk.OpenAIMiddleware))
	if err != nil {
		return openai.ChatCompletionChoice{}, fmt.Errorf("ask %s: %w", request.Model, err)
	}
	if len(completion.Choices) == 0 {
		return openai.ChatCompletionChoice{}, fmt.Errorf("ask %s: the reply has no choices", request.Model)
	}
	return completion.Choices[0], nil
}
