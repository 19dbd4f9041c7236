import com.google.gson.*;
import java.io.*;
import java.nio.charset.*;
import java.util.*;
import java.util.regex.*;
import org.apache.flume.*;
import org.apache.flume.channel.*;
import org.apache.flume.conf.Configurables;
import org.apache.flume.event.EventBuilder;
import org.joda.time.*;
import org.joda.time.format.DateTimeFormat;

/**
 * Prints a table of tests/golden with each line's "java" set to what Java, Joda-Time or Flume
 * answers, or to null where it throws. To add a case, add a line without "java" and run this.
 */
public class Answers {
  static final Gson JSON = new GsonBuilder().serializeNulls().disableHtmlEscaping().create();

  public static void main(String[] files) throws IOException {
    Locale.setDefault(Locale.US);
    // Two-digit years depend on today: 2026-07-01.
    DateTimeUtils.setCurrentMillisFixed(1782864000000L);
    var out = new PrintStream(new BufferedOutputStream(System.out), false, StandardCharsets.UTF_8);
    for (String file : files) {
      for (String line : java.nio.file.Files.readAllLines(java.nio.file.Path.of(file))) {
        JsonObject row = JSON.fromJson(line, JsonObject.class);
        Object answer;
        try {
          answer = row.has("settings") ? route(row) : row.has("zone") ? time(row) : search(row);
        } catch (RuntimeException refused) {
          answer = null;
        }
        row.add("java", JSON.toJsonTree(answer));
        out.println(JSON.toJson(row));
      }
    }
    out.flush();
  }

  static String text(JsonObject row, String key) {
    return row.get(key).getAsString();
  }

  static Object search(JsonObject row) {
    Matcher matcher = Pattern.compile(text(row, "pattern")).matcher(text(row, "text"));
    var groups = new ArrayList<String>();
    if (matcher.find()) {
      for (int group = 0; group <= matcher.groupCount(); group++) groups.add(matcher.group(group));
    }
    String replaced = matcher.replaceAll(text(row, "replacement"));
    return new TreeMap<>(Map.of("matches", matcher.reset().matches(), "groups", groups, "replaced", replaced));
  }

  static Object time(JsonObject row) {
    DateTimeZone.setDefault(DateTimeZone.forID(text(row, "zone")));
    return DateTimeFormat.forPattern(text(row, "pattern")).parseDateTime(text(row, "text")).getMillis();
  }

  /** What each of the channels a to d gets, or "refused" if the one named "full" fails the put. */
  static Object route(JsonObject row) {
    var settings = new Properties();
    try {
      settings.load(new StringReader(text(row, "settings")));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    var context = new Context();
    settings.stringPropertyNames().forEach(key -> context.put(key, settings.getProperty(key)));

    var channels = new ArrayList<Channel>();
    for (String name : List.of("a", "b", "c", "d")) {
      Channel channel = row.has("full") && text(row, "full").equals(name) ? new Full() : new MemoryChannel();
      channel.setName(name);
      Configurables.configure(channel, new Context(Map.of("keep-alive", "0")));
      channels.add(channel);
    }
    var processor = new ChannelProcessor(ChannelSelectorFactory.create(channels, context.getSubProperties("selector.")));
    processor.configure(context);
    processor.initialize();

    // In a "binary" case, each character of a body stands for one byte.
    Charset charset = row.has("binary") ? StandardCharsets.ISO_8859_1 : StandardCharsets.UTF_8;
    var events = new ArrayList<Event>();
    for (JsonElement element : row.getAsJsonArray("events")) {
      var headers = new HashMap<String, String>();
      element.getAsJsonObject().entrySet().forEach(it -> headers.put(it.getKey(), it.getValue().getAsString()));
      events.add(EventBuilder.withBody(headers.remove("body"), charset, headers));
    }
    try {
      processor.processEventBatch(events);
    } catch (ChannelException full) {
      return "refused";
    }

    var shares = new TreeMap<String, List<Object>>();
    for (Channel channel : channels) {
      if (channel instanceof Full) continue;
      channel.getTransaction().begin();
      for (Event event; (event = channel.take()) != null; ) {
        var shown = new TreeMap<>(event.getHeaders());
        shown.put("body", new String(event.getBody(), charset));
        shares.computeIfAbsent(channel.getName(), name -> new ArrayList<>()).add(shown);
      }
    }
    return shares;
  }

  static class Full extends MemoryChannel {
    @Override
    public void put(Event event) {
      throw new ChannelFullException("full");
    }
  }
}
