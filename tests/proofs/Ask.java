import com.maxmind.db.Reader;

/** Prints a database's answer for each address in a file. */
void main(String[] files) throws IOException {
    var fields = List.of("level", "area_id", "geoid", "confidence", "radius_m", "source");
    try (var database = new Reader(new File(files[0]))) {
        for (var address : Files.readAllLines(Path.of(files[1]))) {
            Map<?, ?> record = database.get(InetAddress.ofLiteral(address), Map.class);
            var hasArea = record != null && record.containsKey("area_id");
            IO.println(hasArea ? fields.stream().map(record::get).toList() : "none");
        }
    }
}
