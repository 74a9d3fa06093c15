import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.StringReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;

/**
 * Has Debezium's embedded engine write so many events to a file, one a line, and prints the seconds
 * from the first to the last: {@code Events FILE COUNT PROPERTY=VALUE...}. It never syncs the file.
 */
public final class Events {
    private static long written;
    private static long firstAt;

    public static void main(String[] arguments) throws IOException {
        var out = Files.newBufferedWriter(Path.of(arguments[0]));
        long count = Long.parseLong(arguments[1]);
        var properties = new Properties();
        for (int place = 2; place < arguments.length; place++) {
            properties.load(new StringReader(arguments[place]));
        }
        DebeziumEngine.create(Json.class).using(properties).notifying((events, committer) -> {
            if (written == 0) {
                firstAt = System.nanoTime();
            }
            try {
                for (var event : events) {
                    // Tombstones and the bounds of transactions are no changes.
                    if (event.value() != null && event.value().startsWith("{\"before\"")) {
                        out.write(event.value());
                        out.write('\n');
                        written++;
                    }
                    committer.markProcessed(event);
                }
                out.flush();
            } catch (IOException error) {
                throw new IllegalStateException(error);
            }
            committer.markBatchFinished();
            if (written >= count) {
                System.out.println((System.nanoTime() - firstAt) / 1e9);
                Runtime.getRuntime().halt(0);
            }
        }).build().run();
    }
}
