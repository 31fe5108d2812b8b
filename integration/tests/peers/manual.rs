//! The manual's commands that need real clients. Those for Java jobs are in `jars`, and the tutorial has its own test.

use std::path::Path;
use std::process::Command;

use sengi_integration::manual::{Home, blocks};
use sengi_integration::peers::{Hdfs, installed, peer};
use sengi_integration::{Cluster, Run, repository};

const MRJOB: &str = "from mrjob.job import MRJob

class Lines(MRJob):
    def mapper(self, _, line):
        yield 'lines', 1

    def reducer(self, key, ones):
        yield key, sum(ones)

Lines.run()
";

const HTTPFS: &str = "httpfs/duckdb_extension_httpfs/extensions/v1.5.1/httpfs.duckdb_extension";

/// Lines for the start of a script, after which these commands are the real ones.
fn real_clients() -> String {
    format!(
        "hadoop() {{ shift; '{}' \"$@\"; }}\nrclone() {{ '{}' --config '' \"$@\"; }}\n",
        peer("hadoop-fs").get_program().display(),
        installed("rclone/bin/rclone").display()
    )
}

#[test]
fn the_page_on_streaming_can_be_followed() {
    let [session] = blocks("docs/streaming.md", "sh").try_into().unwrap();
    let home = Home::make();
    std::fs::copy(
        repository().join("examples/streaming/wordcount.py"),
        home.path("count.py"),
    )
    .unwrap();
    std::fs::write(home.path("job.py"), MRJOB).unwrap();
    home.follow("mkdir texts; echo b a b >texts/one").ok();
    let python = format!(
        "python() {{ '{}' \"$@\"; }}\n",
        peer("python").get_program().display()
    );
    let printed = home
        .follow(&(python + &session))
        .env("PEERS_HOME", installed(""))
        .ok();
    assert!(printed.contains("\"lines\"\t1\n"), "{printed}");
    assert_eq!(
        home.go_on("hadoop fs -cat 'counts/part-*'").ok(),
        "a\t1\nb\t2\n"
    );
}

#[test]
fn the_page_on_clients_can_be_followed() {
    // The suite `hosts` starts the fixture.
    let [shells, rclone, moving_in, _fixture] = blocks("docs/clients.md", "sh").try_into().unwrap();
    let cluster = Cluster::start("--nodes 1");
    let spare = Cluster::start("--nodes 1");
    let old = Hdfs::start(1);
    let follow = |block: &str| {
        let block = block
            .replace("127.0.0.1:8020", &cluster.address)
            .replace("hdfs://old-namenode:8020", &old.url())
            .replace("spare:8020", &spare.address);
        cluster
            .script(&(real_clients() + &block))
            .env("USER", "me")
            .ok()
    };
    follow("echo noted >notes.txt; mkdir photos; echo photo >photos/one");
    assert!(follow(&shells).ends_with("noted\n"));
    follow(&rclone);
    assert_eq!(cluster.fs.read("/tmp/photos/one").unwrap(), b"photo\n");
    follow("hadoop fs -put photos hdfs://old-namenode:8020/data");
    follow(&moving_in);
    assert_eq!(spare.fs.read("/data/one").unwrap(), b"photo\n");
}

#[test]
fn the_token_from_the_page_on_security_lets_hadoops_shell_in() {
    let [commands] = blocks("docs/security.md", "sh").try_into().unwrap();
    let cluster = Cluster::start("--secure --nodes 1 -Dsengi.security.hadoop-tokens=true");
    let script = format!(
        "{}{commands}hadoop fs -mkdir {}/tmp/made",
        real_clients(),
        cluster.url()
    );
    cluster.script(&script).ok();
    assert_eq!(cluster.fs.status("/tmp/made").unwrap().owner, "ann");
}

#[test]
fn the_python_on_the_page_on_clients_runs() {
    // The suite `packages` uses the fixture.
    let [clients, frames, _fixture] = blocks("docs/clients.md", "python").try_into().unwrap();
    let prelude = "import deltalake, duckdb, fsspec, hdfs, hdfs_native, pandas, polars, pyspark.sql
spark = pyspark.sql.SparkSession.builder.master('local[1]').getOrCreate()
frame = pandas.DataFrame({'id': [1, 2]})";
    // This DuckDB would download the extension. The next test has one that need not.
    let frames = frames
        .lines()
        .filter(|line| !line.ends_with("# with httpfs"));
    let cluster = Cluster::start("--nodes 1");
    let script = format!("{prelude}\n{clients}{}", Vec::from_iter(frames).join("\n"));
    let script = script.replace("127.0.0.1:8020", &cluster.address).replace(
        "\"127.0.0.1\", port=8020",
        &format!("\"{}", cluster.address.replace(':', "\", port=")),
    );
    assert!(!script.contains("127.0.0.1:") && !script.contains("\"127.0.0.1\""));
    peer("python")
        .args(["-c", &script])
        .current_dir(&cluster.home)
        .ok();
    for made in [
        "/tmp/table/_SUCCESS",
        "/tmp/t.parquet",
        "/tmp/delta/_delta_log",
    ] {
        cluster.fs.status(made).unwrap();
    }
}

#[test]
fn duckdb_scans_parquet_by_the_url_on_the_page_on_clients() {
    let frames = &blocks("docs/clients.md", "python")[1];
    let line_with = |words: &str| frames.lines().find(|line| line.contains(words)).unwrap();
    let cluster = Cluster::start("--nodes 1");
    // `PYTHONPATH` brings in the older DuckDB that the extension was built for.
    let python = |script: &str| {
        peer("python")
            .args(["-c", &format!("import duckdb, os\n{script}")])
            .env("PYTHONPATH", installed("httpfs"))
            .env("EXTENSION", installed(HTTPFS))
            .current_dir(&cluster.home)
            .ok()
    };
    python(r#"duckdb.sql("copy (from range(300000)) to 't.parquet'")"#);
    cluster.sengi("fs -put t.parquet /tmp/t.parquet").ok();

    let url = line_with("url = ").replace("127.0.0.1:8020", &cluster.address);
    let scan = line_with("# with httpfs");
    let script = format!(
        "duckdb.sql('set autoinstall_known_extensions = false')
duckdb.load_extension(os.environ['EXTENSION'])
{url}
table = {scan}
print(table.sum('range').fetchone()[0])"
    );
    assert_eq!(python(&script), "44999850000\n");
}

#[test]
fn the_page_on_java_finds_pysparks_jars() {
    let session = &blocks("docs/java.md", "sh")[0];
    let home = Home::make();
    let script = format!(". \"$VENV/bin/activate\"\n{session}hadoop classpath --glob");
    // With no index, pip passes only if the page names a package that the peers have.
    let printed = home
        .follow(&script)
        .env("VENV", installed("venv"))
        .env("PIP_NO_INDEX", "1")
        .ok();
    assert!(
        printed.contains("pyspark/jars/hadoop-client-api"),
        "{printed}"
    );
}

#[test]
fn the_chart_is_drawn_from_the_present_figures() {
    let copy = tempfile::tempdir().unwrap();
    let draw = r#"cp --parents scripts/draw_chart.py docs/performance.md "$0"; "$0/scripts/draw_chart.py""#;
    Command::new("sh")
        .args(["-ec", draw])
        .arg(copy.path())
        .current_dir(repository())
        .ok();
    let chart = |root: &Path| std::fs::read(root.join("docs/performance.svg")).unwrap();
    assert!(
        chart(copy.path()) == chart(repository()),
        "run scripts/draw_chart.py"
    );
}
