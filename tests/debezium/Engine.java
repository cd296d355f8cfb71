import io.confluent.connect.avro.AvroConverter;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.transforms.ExtractNewRecordState;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Runs a Debezium connector until stdin ends, and prints what Kafka Connect's JSON converter would send.
 *
 * <p>Each argument is a setting, as name=value. Those that start with "converter." are the converter's, and those
 * that start with "flatten." are for the rendition that keeps deletes as rows. Each record gives a line for each
 * rendition: its name, the topic, the key and the value, between tabs. The settings that start with "avro." are for
 * Confluent's Avro converter, which gives two more renditions, in hex.
 */
public class Engine {
  static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);

  public static void main(String[] arguments) throws Exception {
    Properties connector = new Properties();
    connector.putAll(settings(arguments, ""));
    Map<String, String> converting = settings(arguments, "converter.");
    JsonConverter withSchemas = converter(converting, true);
    JsonConverter bare = converter(converting, false);
    AvroConverter keys = avro(settings(arguments, "avro."), true);
    AvroConverter values = avro(settings(arguments, "avro."), false);
    var flattening = flattening(Map.of());
    var rewriting = flattening(settings(arguments, "flatten."));
    var engine =
        DebeziumEngine.create(Connect.class)
            .using(connector)
            .notifying(
                event -> {
                  print("schemas", withSchemas, event.value());
                  print("bare", bare, event.value());
                  print("avro", keys, values, event.value());
                  print("avro flat", keys, values, flattening.apply(event.value()));
                  print("flat", withSchemas, flattening.apply(event.value()));
                  print("rewritten", withSchemas, rewriting.apply(event.value()));
                })
            .using(
                (succeeded, message, error) -> {
                  if (error != null) {
                    error.printStackTrace();
                  }
                  Runtime.getRuntime().halt(1);
                })
            .build();
    new Thread(engine).start();
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }

  static Map<String, String> settings(String[] arguments, String prefix) {
    Map<String, String> settings = new HashMap<>();
    for (String argument : arguments) {
      if (argument.startsWith(prefix)) {
        String[] setting = argument.substring(prefix.length()).split("=", 2);
        settings.put(setting[0], setting[1]);
      }
    }
    return settings;
  }

  static JsonConverter converter(Map<String, String> given, boolean hasSchemas) {
    Map<String, String> settings = new HashMap<>(given);
    settings.put("schemas.enable", String.valueOf(hasSchemas));
    JsonConverter converter = new JsonConverter();
    converter.configure(settings, false);
    return converter;
  }

  static AvroConverter avro(Map<String, String> settings, boolean isForKeys) {
    AvroConverter converter = new AvroConverter();
    converter.configure(settings, isForKeys);
    return converter;
  }

  static ExtractNewRecordState<SourceRecord> flattening(Map<String, String> settings) {
    ExtractNewRecordState<SourceRecord> transform = new ExtractNewRecordState<>();
    transform.configure(settings);
    return transform;
  }

  static void print(String rendition, JsonConverter converter, SourceRecord record) {
    if (record != null) {
      String key = json(converter, record.keySchema(), record.key());
      String value = json(converter, record.valueSchema(), record.value());
      OUT.println(String.join("\t", rendition, record.topic(), key, value));
    }
  }

  static void print(String rendition, AvroConverter keys, AvroConverter values, SourceRecord record) {
    if (record != null) {
      // As on a broker, each rendition has a topic of its own, and so its own subjects.
      String topic = rendition.replace(' ', '.') + "." + record.topic();
      String key = hex(keys.fromConnectData(topic, record.keySchema(), record.key()));
      String value = hex(values.fromConnectData(topic, record.valueSchema(), record.value()));
      OUT.println(String.join("\t", rendition, record.topic(), key, value));
    }
  }

  static String hex(byte[] bytes) {
    return bytes == null ? "" : HexFormat.of().formatHex(bytes);
  }

  static String json(JsonConverter converter, Schema schema, Object value) {
    byte[] bytes = converter.fromConnectData("", schema, value);
    return bytes == null ? "" : new String(bytes, StandardCharsets.UTF_8);
  }
}
