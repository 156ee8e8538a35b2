import com.anthropic.client.AnthropicClient;
import com.anthropic.client.okhttp.AnthropicOkHttpClient;
import com.anthropic.core.JsonValue;
import com.anthropic.helpers.MessageAccumulator;
import com.anthropic.models.messages.ContentBlockParam;
import com.anthropic.models.messages.Message;
import com.anthropic.models.messages.MessageCreateParams;
import com.anthropic.models.messages.Tool;
import com.anthropic.models.messages.ToolResultBlockParam;
import com.anthropic.models.messages.ToolUseBlock;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Scanner;

/**
 * Answers each line of its input from the files 1.txt, 2.txt and so on, with Anthropic's SDK. It
 * has no code for dreamd: set ANTHROPIC_BASE_URL to the proxy. Arguments: MODEL [--stream].
 */
public final class ProxiedAgent {
  private static final Tool READ_PAGE =
      Tool.builder()
          .name("read_page")
          .description("Reads a page of the book.")
          .inputSchema(
              Tool.InputSchema.builder()
                  .properties(
                      Tool.InputSchema.Properties.builder()
                          .putAdditionalProperty(
                              "number", JsonValue.from(Map.of("type", "integer")))
                          .build())
                  .addRequired("number")
                  .build())
          .build();

  private final AnthropicClient client = AnthropicOkHttpClient.fromEnv();
  private final MessageCreateParams.Builder conversation;
  private final boolean streams;

  private ProxiedAgent(String model, boolean streams) {
    this.streams = streams;
    conversation =
        MessageCreateParams.builder()
            .model(model)
            .maxTokens(4096)
            .enabledThinking(1024)
            .system("Answer from the book.")
            .addTool(READ_PAGE);
  }

  public static void main(String[] arguments) {
    var agent = new ProxiedAgent(arguments[0], List.of(arguments).contains("--stream"));
    try (var questions = new Scanner(System.in)) {
      while (questions.hasNextLine()) {
        System.out.println(agent.answer(questions.nextLine()));
      }
    } finally {
      agent.client.close();
    }
  }

  private String answer(String question) {
    conversation.addUserMessage(question);
    while (true) {
      Message reply = callModel();
      conversation.addMessage(reply);
      var calls = reply.content().stream().flatMap(block -> block.toolUse().stream()).toList();
      if (calls.isEmpty()) {
        var texts = reply.content().stream().flatMap(block -> block.text().stream());
        return String.join("", texts.map(block -> block.text()).toList());
      }
      conversation.addUserMessageOfContentBlockParams(
          calls.stream().map(ProxiedAgent::readPage).toList());
    }
  }

  private Message callModel() {
    if (!streams) {
      return client.messages().create(conversation.build());
    }
    var reply = MessageAccumulator.create();
    try (var events = client.messages().createStreaming(conversation.build())) {
      events.stream().forEach(reply::accumulate);
    }
    return reply.message();
  }

  private static ContentBlockParam readPage(ToolUseBlock call) {
    var result = ToolResultBlockParam.builder().toolUseId(call.id());
    if (call._input().convert(Map.class).get("number") instanceof Number number) {
      try {
        result.content(Files.readString(Path.of(number.intValue() + ".txt")));
      } catch (IOException error) {
        result.content("That page cannot be read.").isError(true);
      }
    } else {
      result.content("The number is missing.").isError(true);
    }
    return ContentBlockParam.ofToolResult(result.build());
  }
}
