import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.Date;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Timestamp;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** Prints what the JDBC driver sees, for clients.rs to check. */
public class Jdbc {
    /** From the fifth run on, the driver names the statement and asks for binary values. */
    static final int RUNS = 7;

    public static void main(String[] arguments) throws SQLException {
        try (var connection = DriverManager.getConnection(arguments[0], "analyst", "")) {
            metadata(connection);
            parameters(connection);
            longQueries(connection);
        }
    }

    static void metadata(Connection connection) throws SQLException {
        var meta = connection.getMetaData();
        var tables = meta.getTables(null, "public", "%", new String[] {"TABLE"});
        print("tables", rows(tables, "TABLE_SCHEM", "TABLE_NAME", "TABLE_TYPE"));
        print("columns", rows(meta.getColumns(null, "public", "kinds", "%"), "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE"));
        print("schemas", rows(meta.getSchemas(), "TABLE_SCHEM"));
        print("catalogs", rows(meta.getCatalogs(), "TABLE_CAT"));
        print("keys", rows(meta.getPrimaryKeys(null, "public", "sales"), "COLUMN_NAME"),
                rows(meta.getImportedKeys(null, "public", "sales"), "FK_NAME"),
                rows(meta.getIndexInfo(null, "public", "sales", false, true), "INDEX_NAME"));
        var types = rows(meta.getTypeInfo(), "TYPE_NAME", "DATA_TYPE");
        print("types", types.containsAll(List.of("int8 -5", "numeric 2", "date 91", "text 12", "_int8 2003")));
        print("session", connection.getSchema(), connection.getTransactionIsolation(), connection.isValid(60));
    }

    static void parameters(Connection connection) throws SQLException {
        var report = connection.prepareStatement(
                "select day, sales, cents from shop_daily where shop = ? and day >= ? order by day limit ?");
        var kinds = connection.prepareStatement("select price, ts from kinds where ts > ? and price < ? and flag = ?");
        var reports = new ArrayList<Object>();
        var values = new ArrayList<Object>();
        for (int run = 0; run < RUNS; run++) {
            report.setInt(1, 1);
            report.setDate(2, Date.valueOf("2025-01-10"));
            report.setLong(3, 5);
            reports.add(rows(report.executeQuery(), "day", "sales", "cents"));
            kinds.setTimestamp(1, Timestamp.from(Instant.parse("2025-07-01T10:00:00.249Z")));
            kinds.setBigDecimal(2, new BigDecimal("-10000.50"));
            kinds.setBoolean(3, true);
            var row = kinds.executeQuery();
            row.next();
            values.add(row.getBigDecimal(1) + " " + row.getTimestamp(2).toInstant());
        }
        print("report", reports.get(0), "in", Collections.frequency(reports, reports.get(0)), "runs of", RUNS);
        print("kinds", values.get(0), "in", Collections.frequency(values, values.get(0)), "runs of", RUNS);
    }

    static void longQueries(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        connection.setReadOnly(true);
        var statement = connection.createStatement();
        statement.setFetchSize(1000);
        print("fetched", rows(statement.executeQuery("select * from generate_series(1, 25000)"), "value").size());
        connection.commit();
        statement.setQueryTimeout(1);
        try {
            statement.executeQuery("select count(*) from generate_series(1, 1000000000000) where value % 7 = 8");
        } catch (SQLException error) {
            print("timeout", error.getSQLState());
        }
    }

    static List<String> rows(ResultSet answer, String... columns) throws SQLException {
        var rows = new ArrayList<String>();
        while (answer.next()) {
            var values = new ArrayList<String>();
            for (var column : columns) {
                values.add(answer.getString(column));
            }
            rows.add(String.join(" ", values));
        }
        return rows;
    }

    static void print(Object... parts) {
        System.out.println(String.join(" ", List.of(parts).stream().map(Object::toString).toList()));
    }
}
