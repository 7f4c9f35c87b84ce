import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.types.Row;

/**
 * Runs a file of Flink SQL in this process, with settings given as KEY=VALUE. Prints the last row of the last
 * statement as CSV, and then the milliseconds that its job ran for, which leaves out starting and planning.
 */
public class Script {
    public static void main(String[] arguments) throws Exception {
        var settings = new Configuration();
        Arrays.stream(arguments).skip(1).map(pair -> pair.split("=", 2)).forEach(pair -> settings.setString(pair[0], pair[1]));
        var tables = TableEnvironment.create(settings);
        TableResult result = null;
        for (String statement : Files.readString(Path.of(arguments[0])).strip().split(";(\n|$)")) {
            result = tables.executeSql(statement);
        }
        long started = System.nanoTime();
        Row last = null;
        for (var rows = result.collect(); rows.hasNext(); ) {
            last = rows.next();
        }
        var cells = IntStream.range(0, last.getArity()).mapToObj(last::getField).map(String::valueOf);
        System.out.println(cells.collect(Collectors.joining(",")));
        System.out.println((System.nanoTime() - started) / 1_000_000);
        System.exit(0);
    }
}
