import hashlib
import json
import re
import uuid


def test_check_reports_each_ssp_and_what_to_map(spark, hyperlocal, monkeypatch, tmp_path):
    monkeypatch.delenv("HYPERLOCAL_KEY")
    senders = {
        "full": lambda n: f"81.2.{n}.7",
        "cutter": lambda n: f"81.3.{n}.0",
        "hasher": lambda n: hashlib.md5(bytes(n)).hexdigest(),
        "81.9.9.9": lambda n: "10.0.0.1",
    }
    lines = [
        f"{1790856000 + n},{ssp},{address(n)},{uuid.UUID(int=n + 1)},{'40.5,-74.25' if n % 2 else ','},{int(n >= 8)}"
        for ssp, address in senders.items()
        for n in range(10)
    ]
    (tmp_path / "bids.csv").write_text("\n".join(["Timestamp,exchange,ip,handset,latitude,lng,lmt", *lines]))

    code, out, _ = hyperlocal("check", "--logs", tmp_path)

    assert code == 0
    assert re.search(r"ts +Timestamp\n", out)
    assert re.search(r"full +10 +8 +0.0% +0.0% +50.0% +2026-10-01 12:00:00 +2026-10-01 12:00:09", out)
    assert re.search(r"cutter +10 +8 +0.0% +100.0%", out)
    assert "full: 2 opt_out_lmt\n" in out
    assert '[logs.fields]\nnuid = "handset"' in out
    assert "The IPs of hasher are hashed" in out
    assert "are private_ip" in out
    assert not re.search(r"\d+\.\d+\.\d+\.\d+|[0-9a-f]{12}", out.replace(str(tmp_path), ""))
    assert [path.name for path in tmp_path.iterdir()] == ["bids.csv"]

    code, out, _ = hyperlocal("check", "--logs", tmp_path, "--date", "2026-10-02")
    assert (code, "full: 10 other_day" in out) == (0, True)


def test_check_counts_the_other_requests_of_a_device_that_opts_out(spark, hyperlocal, tmp_path):
    rows = [("alpha", "phone", 1), ("beta", "phone", 0), ("beta", "tablet", 0)]
    lines = [f"1790856000,81.2.69.160,{ssp},{device},{lmt}" for ssp, device, lmt in rows]
    (tmp_path / "bids.csv").write_text("\n".join(["ts,ip,ssp,ifa,lmt", *lines]))
    _, out, _ = hyperlocal("check", "--logs", tmp_path)
    assert "beta: 1 opt_out_device\n" in out


def test_check_refuses_what_run_would(spark, hyperlocal, tmp_path):
    code, out, err = hyperlocal("check", "--logs", tmp_path / "missing")
    assert (code, out) == (2, "")
    assert "There are no log files" in err


def test_published_bid_requests_are_all_accounted_for(spark, hyperlocal, public_data, tmp_path):
    requests = map(json.loads, (public_data / "openrtb/bid_requests.jsonl").read_text().splitlines())
    (tmp_path / "bids.jsonl").write_text("".join(json.dumps(one | {"ts": 1790856000}) + "\n" for one in requests))
    _, out, _ = hyperlocal("check", "--logs", tmp_path)
    used, silenced = (int(re.search(count, out)[1]) for count in (r"unknown +233 +(\d+) ", r"(\d+) opt_out_device"))
    assert used + silenced == 89
    assert "4 unreadable_gpp, 9 no_ip, 6 bad_ip, 38 private_ip" in out
