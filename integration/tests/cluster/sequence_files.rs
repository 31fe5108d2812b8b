//! SequenceFiles in Rust jobs, Streaming and the shell. The peers' suite compares them with Hadoop's.

use sengi_integration::{Cluster, Run, data};
use sengi_mapreduce::*;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Lengths;

impl Job for Lengths {
    const NAME: &'static str = "lengths";
    type Input = SequenceFileInput<String, Vec<u8>>;
    type Key = i64;
    type Value = u32;
    type Output = SequenceFileOutput<i64, f64>;

    fn map(
        &mut self,
        (key, value): (String, Vec<u8>),
        out: &mut impl Emit<i64, u32>,
    ) -> Result<()> {
        out.emit(&(key.parse::<i64>()? % 2), &(value.len() as u32))
    }

    fn reduce(
        &mut self,
        key: &i64,
        lengths: &mut Values<u32>,
        out: &mut Self::Output,
    ) -> Result<()> {
        out.write(key, &(f64::from(lengths.sum::<u32>()) / 8.0))
    }
}

#[test]
fn what_streaming_writes_is_read_again_in_splits() {
    let cluster = Cluster::start("-Ddfs.blocksize=8k");
    let lines: String = (0..20_000)
        .map(|n| format!("{n}\t{}\n", "x".repeat(1 + n % 2)))
        .collect();
    cluster.fs.write("/in", lines.as_bytes()).unwrap();
    for kind in ["NONE", "RECORD", "BLOCK"] {
        let compression =
            format!("-Dmapred.output.compress=true -Dmapred.output.compression.type={kind}");
        let settings = format!(
            "{compression} -Dmapred.output.compression.codec=lz4 -Dio.seqfile.compress.blocksize=9k"
        );
        let writing = "-input /in -mapper cat -outputformat org.apache.hadoop.mapred.SequenceFileOutputFormat";
        cluster
            .sengi(&format!(
                "run streaming {settings} {writing} -output /{kind}"
            ))
            .ok();
        let printed = cluster.sengi(&format!("fs -text /{kind}/part-00000")).ok();
        assert!(data::sorted_lines(printed.as_bytes()) == data::sorted_lines(lines.as_bytes()));

        let reading = format!(
            "-input /{kind} -mapper cat -inputformat SequenceFileInputFormat -output /again-{kind}"
        );
        let status = cluster
            .sengi(&format!("run --json streaming {reading}"))
            .outcome()
            .succeeded()
            .json();
        assert!(status["maps"].as_u64().unwrap() > 5);
        assert!(cluster.parts(&format!("/again-{kind}")) == [printed.as_bytes()]);
    }

    cluster.sengi("fs -get /BLOCK pairs").ok();
    let [input, output] =
        ["pairs", "lengths"].map(|name| cluster.local(name).display().to_string());
    Driver::local(&Settings::default())
        .unwrap()
        .run(Request::new(Lengths, [input], &output))
        .unwrap();
    assert_eq!(
        cluster
            .sengi(&format!("fs -text file://{output}/part-*"))
            .ok(),
        "0\t1250.0\n1\t2500.0\n"
    );
}

#[test]
fn a_map_file_is_its_data_and_a_bad_pair_can_be_set_aside() {
    #[derive(Clone, serde::Serialize, serde::Deserialize)]
    struct Texts;

    impl Job for Texts {
        const NAME: &'static str = "texts";
        type Input = SequenceFileInput<String, String>;
        type Key = str;
        type Value = ();
        type Output = TextOutput;

        fn map(&mut self, (key, _): (String, String), out: &mut impl Emit<str, ()>) -> Result<()> {
            out.emit(&key, &())
        }

        fn reduce(&mut self, key: &str, all: &mut Values<()>, out: &mut TextOutput) -> Result<()> {
            out.write(key, &all.count())
        }
    }

    let cluster = Cluster::start("--nodes 1");
    cluster
        .fs
        .write("/in", b"good\tvalue\nbad\t\xff\n")
        .unwrap();
    cluster.sengi("run streaming -input /in -output /out -mapper cat -outputformat SequenceFileOutputFormat").ok();
    std::fs::create_dir_all(cluster.local("maps/part-00000")).unwrap();
    for name in ["data", "index"] {
        cluster
            .sengi(&format!("fs -get /out/part-00000 maps/part-00000/{name}"))
            .ok();
    }
    let [input, output] = ["maps", "texts"].map(|name| cluster.local(name).display().to_string());
    let mut settings = Settings::default();
    let run =
        |settings: &Settings| Driver::local(settings)?.run(Request::new(Texts, [&input], &output));
    let error = run(&settings).unwrap_err().to_string();
    assert!(error.contains("its value: a Text is not UTF-8"), "{error}");
    settings.set("sengi.input.bad-records", 1).unwrap();
    run(&settings).unwrap();
    assert_eq!(
        cluster
            .sengi(&format!("fs -cat file://{output}/part-*"))
            .ok(),
        "good\t1\n"
    );

    let script = "mkdir -p tree/year/data tree/year/more
        for name in data more; do cp maps/part-00000/data tree/year/$name/part; done";
    cluster.script(script).ok();
    settings
        .set("mapreduce.input.fileinputformat.input.dir.recursive", true)
        .unwrap();
    let [tree, output] = ["tree", "both"].map(|name| cluster.local(name).display().to_string());
    let mut driver = Driver::local(&settings).unwrap();
    driver.run(Request::new(Texts, [&tree], &output)).unwrap();
    assert_eq!(driver.read(&output).unwrap(), b"good\t2\n");
    let pairs = Collection::read::<SequenceFileInput<String, Vec<u8>>>(&tree, Ok);
    assert_eq!(pairs.count(&mut driver).unwrap(), 4);
}

#[test]
fn files_that_cannot_be_read_are_named_with_the_cause() {
    let cluster = Cluster::start("--nodes 1");
    let files: [(&str, &[u8], &str); 3] = [
        ("/text", b"plain\n", "not a SequenceFile"),
        (
            "/custom",
            b"SEQ\x06\x0fcom.example.Key",
            "\"com.example.Key\", which only Java can read",
        ),
        (
            "/short",
            b"SEQ\x06\x19org.apache.hadoop.io.Text",
            "cut short",
        ),
    ];
    for (path, content, cause) in files {
        cluster.fs.write(path, content).unwrap();
        let job = format!(
            "run streaming -input {path} -output /out -mapper cat -inputformat SequenceFileInputFormat"
        );
        cluster.sengi(&job).outcome().failed_with(&[path, cause]);
    }
    cluster
        .sengi("run streaming -input /custom -output /out -inputformat SequenceFileInputFormat")
        .outcome()
        .failed_with(&["needs a mapper"]);
    cluster
        .sengi("fs -text /custom")
        .refused(&["/custom", "com.example.Key"]);
}
