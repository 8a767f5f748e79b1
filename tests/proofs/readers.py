"""MaxMind's reader for Java. Run as a script, this fetches it, since the proofs have no network."""

from hyperlocal_spark.runtime.jars import fetch_jars

MAXMIND_DB = {"com.maxmind.db:maxmind-db:4.2.0": "85ac1d4e7aff61dd274b723e403aae3f49ca68f23f931a5003953b3e908e2ccf"}

if __name__ == "__main__":
    fetch_jars(MAXMIND_DB)
