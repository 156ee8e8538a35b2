import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.gson.Gson;
import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dreamd.v1.AppendMessageRequest;
import dreamd.v1.GetRecallToolRequest;
import dreamd.v1.MemoryServiceGrpc;
import dreamd.v1.MemoryServiceGrpc.MemoryServiceBlockingStub;
import dreamd.v1.Message;
import dreamd.v1.RecallRequest;
import dreamd.v1.SessionSpec;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;

/** Answers a question with a Chat Completions model, in a session that lasts from run to run. */
public final class Agent {
  private static final String SESSION = "java-example";
  private static final SessionSpec SPEC =
      SessionSpec.newBuilder().setSystem("You are a concise assistant.").build();
  private static final int MOST_STEPS = 20;
  private static final Gson GSON = new Gson();

  private final HttpClient http =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private final ManagedChannel channel;
  private final String model;
  private final List<String> context = new ArrayList<>();
  private String cursor = "";

  private Agent(ManagedChannel channel, String model) {
    this.channel = channel;
    this.model = model;
  }

  public static void main(String[] args) throws IOException, InterruptedException {
    if (args.length != 2 || !System.getenv().containsKey("OPENAI_BASE_URL")) {
      System.err.println("usage: OPENAI_BASE_URL=URL [OPENAI_API_KEY=KEY] Agent MODEL QUESTION");
      System.exit(2);
    }
    var channel =
        ManagedChannelBuilder.forTarget(
                System.getenv().getOrDefault("DREAMD_ADDRESS", "127.0.0.1:50051"))
            .usePlaintext()
            .proxyDetector(address -> null)
            .maxInboundMessageSize(Integer.MAX_VALUE)
            .build();
    try {
      System.out.println(new Agent(channel, args[0]).ask(args[1]));
    } finally {
      channel.shutdownNow();
    }
  }

  private String ask(String question) throws IOException, InterruptedException {
    var tool = dreamd().getRecallTool(GetRecallToolRequest.getDefaultInstance()).getJson();
    append(message(Map.of("role", "user", "content", question)));
    for (int step = 0; step < MOST_STEPS; step++) {
      var response = complete(context, tool);
      append(Message.newBuilder().setJson(response).setIsResponse(true).build());
      var reply = replyIn(response);
      if (!(reply.get("tool_calls") instanceof JsonArray calls) || calls.isEmpty()) {
        return GSON.fromJson(reply.get("content"), String.class);
      }
      for (var json : calls) {
        var call = GSON.fromJson(json, Call.class);
        var recall = RecallRequest.newBuilder().setSessionId(SESSION);
        var output = dreamd().recall(recall.setArguments(call.function().arguments()).build());
        append(
            message(
                Map.of("role", "tool", "tool_call_id", call.id(), "content", output.getText())));
      }
    }
    throw new IllegalStateException("no answer after " + MOST_STEPS + " steps");
  }

  /** Stores a message, and brings the context up to date by its difference. */
  private void append(Message message) {
    var request =
        AppendMessageRequest.newBuilder()
            .setSessionId(SESSION)
            .setSpec(SPEC)
            .addMessages(message)
            .setRequestId(UUID.randomUUID().toString())
            .setCursor(cursor)
            .setReturnContext(true);
    var response = dreamd().appendMessage(request.build());
    if (response.hasContextError()) {
      throw new IllegalStateException(response.getContextError().getReason());
    }
    var difference = response.getContext();
    context.subList(difference.getReused(), context.size()).clear();
    difference.getMessagesList().forEach(added -> context.add(added.getJson()));
    cursor = difference.getCursor();
  }

  private MemoryServiceBlockingStub dreamd() {
    return MemoryServiceGrpc.newBlockingStub(channel).withDeadlineAfter(30, SECONDS);
  }

  /** Calls the model. The messages stay text, so that no key moves and no number is rounded. */
  private String complete(List<String> messages, String tool)
      throws IOException, InterruptedException {
    var body =
        "{\"model\":%s,\"messages\":[%s],\"tools\":[%s]}"
            .formatted(GSON.toJson(model), String.join(",", messages), tool);
    var request =
        HttpRequest.newBuilder(URI.create(System.getenv("OPENAI_BASE_URL") + "/chat/completions"))
            .header(
                "Authorization", "Bearer " + System.getenv().getOrDefault("OPENAI_API_KEY", "none"))
            .header("Content-Type", "application/json")
            .timeout(Duration.ofMinutes(10))
            .POST(BodyPublishers.ofString(body));
    var response = http.send(request.build(), BodyHandlers.ofString());
    if (response.statusCode() != 200) {
      throw new IOException("the model answered " + response.statusCode() + ": " + response.body());
    }
    return response.body();
  }

  private static JsonObject replyIn(String response) {
    var choices = JsonParser.parseString(response).getAsJsonObject().getAsJsonArray("choices");
    return choices.get(0).getAsJsonObject().getAsJsonObject("message");
  }

  private static Message message(Map<String, String> fields) {
    return Message.newBuilder().setJson(GSON.toJson(fields)).build();
  }

  private record Call(String id, Function function) {}

  private record Function(String arguments) {}
}
