//! Hadoop Streaming's rules. Most cases run on a cluster and with `--local`, and must agree.

use sengi_integration::{Cluster, Outcome, Run, data, wait_until};

const BY_FIELDS: &str = "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner";
const IN_FIELD_ORDER: &str = "-D mapreduce.job.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator";

fn store(cluster: &Cluster, input: &[u8]) {
    std::fs::write(cluster.local("in"), input).unwrap();
    cluster
        .script("hadoop fs -rm -r -f out; rm -rf out; hadoop fs -put -f in")
        .ok();
}

/// Runs a job on the cluster. The options are in the shell's syntax.
fn submit(cluster: &Cluster, input: &[u8], options: &str) -> Outcome {
    store(cluster, input);
    cluster
        .script(&format!("mapred streaming -input in -output out {options}"))
        .outcome()
}

/// Asserts the part files, joined by `|`.
#[track_caller]
fn check(cluster: &Cluster, input: &str, options: &str, expected: &str) {
    submit(cluster, input.as_bytes(), options).succeeded();
    assert_eq!(
        String::from_utf8_lossy(&cluster.parts("out").join(&b'|')),
        expected,
        "{options}"
    );
    let print = r#"for part in out/part-*; do printf %s "$bar"; cat "$part"; bar='|'; done"#;
    let local = format!(
        "sengi run --local streaming -Dmapreduce.job.maps=1 -input in -output out {options} >&2; {print}"
    );
    assert_eq!(
        cluster.script(&local).ok(),
        expected,
        "with --local: {options}"
    );
}

#[test]
fn a_mini_cluster_streams_local_files() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("in"), "b\na\nb\n").unwrap();
    let words =
        "run streaming --mini-cluster -io text -input in -output out -mapper cat -reducer uniq";
    sengi_integration::sengi(words.split(' '))
        .current_dir(&home)
        .ok();
    let part = std::fs::read(home.path().join("out/part-00000")).unwrap();
    assert_eq!(part, b"a\t\nb\t\n");
}

#[test]
fn lines_are_cut_and_joined_as_in_hadoop() {
    let cluster = Cluster::start("--nodes 1 -Dmapreduce.job.maps=1");
    let check = |input, options: &str, expected| check(&cluster, input, options, expected);
    check(
        "a\na\t\na\tb\t\n\n\tb\n",
        "-mapper cat -reducer NONE",
        "a\t\na\t\na\tb\t\n\t\n\tb\n",
    );
    check(
        "b\té\nZ\né\na",
        "-mapper cat -reducer cat",
        "Z\t\na\t\nb\té\né\t\n",
    );
    check(
        "x\n",
        r#"-mapper "printf 'a\r\nb\rc'" -numReduceTasks 0"#,
        "a\t\nb\t\nc\t\n",
    );
    check(
        "a\tb\n",
        "-mapper cat -D stream.num.map.output.key.fields=2",
        "a\tb\t\n",
    );
    check(
        "a,b,c\n",
        "-mapper cat -reducer cat -D stream.map.output.field.separator=,",
        "a\tb,c\n",
    );
    check(
        "a::b\n",
        "-mapper cat -Dstream.map.output.field.separator=:: -Dmapred.textoutputformat.separator==",
        "a=b\n",
    );
    check(
        "a\tb\n",
        "-mapper cat -reducer cat -D stream.reduce.input.field.separator=-",
        "a-b\t\n",
    );
    let by_commas =
        "-D stream.reduce.output.field.separator=, -D stream.num.reduce.output.key.fields=2";
    check(
        "a,b,c\n",
        &format!("-mapper cat -reducer 'cut -f1' {by_commas}"),
        "a,b\tc\n",
    );
    check(
        "b\na\n",
        "-mapper cat -reducer 'cut -f1' -D stream.reduce.output=keyonlytext",
        "a\nb\n",
    );
    check(
        "b\tx\na\n",
        "-mapper cat -reducer cat -io keyonlytext -D stream.map.input.ignoreKey=true",
        "a\nb\tx\n",
    );
    check("first line\nb\nc\n", "", "0\tfirst line\n11\tb\n13\tc\n");
    check(
        "a\nb\n",
        "-mapper org.apache.hadoop.mapred.lib.IdentityMapper -reducer NONE -numReduceTasks 3",
        "0\ta\n2\tb\n",
    );
    check(
        "a\nb\n",
        "-mapper cat -D stream.map.input.ignoreKey=false",
        "0\ta\n2\tb\n",
    );
    // With three reducers `a` goes to the last, and the empty ones' output is dropped.
    check(
        "a\n",
        "-mapper cat -reducer 'wc -l' -numReduceTasks 3",
        "||1\t\n",
    );
    check("a\n", "-mapper cat -numReduceTasks 3 -lazyOutput", "a\t\n");
    check("", "-mapper 'wc -l'", "0\t\n");
}

#[test]
fn input_formats_give_the_mapper_their_keys() {
    let cluster = Cluster::start("--nodes 1 -Dmapreduce.job.maps=1");
    let show = "-mapper 'tr \"\\t\" =' -reducer NONE -inputformat";
    let check = |input, format: &str, expected| {
        check(&cluster, input, &format!("{show} {format}"), expected)
    };
    check("a\tb\tc\nd\n", "KeyValueTextInputFormat", "a=b=c\t\nd=\t\n");
    check(
        "a:b\n",
        "KeyValueTextInputFormat -D key.value.separator.in.input.line=: -D stream.map.input.field.separator=+",
        "a+b\t\n",
    );
    check(
        "a\nb\nc\n",
        "org.apache.hadoop.mapred.lib.NLineInputFormat",
        "0=a\t\n|2=b\t\n|4=c\t\n",
    );
    check(
        "a\nb\nc\n",
        "NLineInputFormat -D mapred.line.input.format.linespermap=2",
        "0=a\t\n2=b\t\n|4=c\t\n",
    );
    check(
        "abcdef",
        "FixedLengthInputFormat -D fixedlengthinputformat.record.length=3",
        "0=abc\t\n3=def\t\n",
    );
    check(
        "a b",
        "WholeFileInputFormat -D stream.map.input.ignoreKey=true",
        "a b\t\n",
    );
    check(
        "a;;b;;",
        "TextInputFormat -D 'textinputformat.record.delimiter=;;'",
        "a\t\nb\t\n",
    );
}

#[test]
fn key_fields_partition_and_sort() {
    let cluster = Cluster::start("--nodes 1");
    let check = |input, options: &str, expected| {
        check(
            &cluster,
            input,
            &format!(
                "-mapper cat -reducer 'cut -f1' -D map.output.key.field.separator=. {options}"
            ),
            expected,
        )
    };
    let order = |options: &str| {
        format!("{IN_FIELD_ORDER} -D 'mapred.text.key.comparator.options={options}'")
    };
    // The field hashes of `a` and `b` are 97 and 98.
    let secondary = format!("{BY_FIELDS} -numReduceTasks 2 {}", order("-k1,1 -k2,2nr"));
    let input = "a.9\nb.1\na.10\nb.-2\na.9.5\n";
    let expected = "b.1\t\nb.-2\t\n|a.10\t\na.9\t\na.9.5\t\n";
    check(
        input,
        &format!("{secondary} -D mapred.text.key.partitioner.options=-k1,1"),
        expected,
    );
    check(
        input,
        &format!(
            "{secondary} -D num.key.fields.for.partition=1 -D mapred.text.key.partitioner.options=-k2"
        ),
        expected,
    );
    check(
        "hello\na\n",
        &format!("{BY_FIELDS} -numReduceTasks 2"),
        "hello\t\n|a\t\n",
    );
    check("x.b\ny\nz.a\n", &order("-k2,2"), "y\t\nz.a\t\nx.b\t\n");
    check("x.b\ny\nz.a\n", &order("-r -k 2,2"), "x.b\t\nz.a\t\ny\t\n");
    check("az\nby\n", &order("-k1.2,1.2"), "by\t\naz\t\n");
    check(
        "100000000000000000001\n100000000000000000000\n-3\n",
        &order("-n"),
        "-3\t\n100000000000000000000\t\n100000000000000000001\t\n",
    );
    check("a.2\na.1\n", &order("-k1,1"), "a.1\t\na.2\t\n");
}

#[test]
fn aggregate_has_hadoops_types_and_a_combiner_shrinks_the_shuffle() {
    let cluster = Cluster::start("--nodes 1");
    let reports = [
        ("DoubleValueSum", "6.0"),
        ("LongValueMax", "3"),
        ("LongValueMin", "1"),
        ("LongValueSum", "6"),
        ("StringValueMax", "3"),
        ("StringValueMin", "1"),
        ("ValueHistogram", "2\t1\t3\t3\t2.0\t1.0"),
        ("uniqvaluecount", "2"),
    ];
    let input: String = [1, 3, 1, 1]
        .iter()
        .flat_map(|value| reports.map(|(kind, _)| format!("{kind}:k\t{value}\n")))
        .collect();
    check(
        &cluster,
        &input,
        "-mapper cat -reducer AGGREGATE",
        &reports.map(|(_, report)| format!("k\t{report}\n")).concat(),
    );
    submit(&cluster, b"Sum:k\t1\n", "-mapper cat -reducer aggregate")
        .failed_with(&["Sum:k", "LongValueSum"]);

    let sum =
        r#"'awk -v OFS=\t "{ sums[$1] += $2 } END { for (key in sums) print key, sums[key] }"'"#;
    let input = "a\t1\na\t2\n".repeat(100);
    check(
        &cluster,
        &input,
        &format!("-mapper cat -combiner {sum} -reducer {sum} -D mapred.map.tasks=1"),
        "a\t300\n",
    );
    assert_eq!(
        cluster
            .job(3)
            .status()
            .unwrap()
            .counter("Map-Reduce Framework", "Reduce input records"),
        1
    );
}

#[test]
fn commands_get_their_words_and_environment() {
    let cluster = Cluster::start("--nodes 1 -Dmapreduce.job.maps=1");
    let check = |options: &str, expected| {
        check(
            &cluster,
            "x\n",
            &format!("{options} -reducer NONE -io keyonlytext"),
            expected,
        )
    };
    check(
        r#"-mapper "printf '[%s]' a\"b c\"d '' \$HOME * > | 'it'\\''s' back\\slash""#,
        "[ab cd][][$HOME][*][>][|][it's][back\\slash]\n",
    );
    check(
        "-cmdenv 'A=one two' -cmdenv B=x=y -mapper 'printenv A B'",
        "one two\nx=y\n",
    );
    check(
        "-jobconf my.own-key=a=b -Dio.sort.mb=7 -mapper 'printenv my_own_key io_sort_mb mapreduce_task_io_sort_mb'",
        "a=b\n7\n7\n",
    );
    check(
        "-D long=abcdef -D stream.jobconf.truncate.limit=3 -mapper 'printenv long'",
        "abc\n",
    );
    let numbers = "map_input_start mapreduce_map_input_length mapreduce_task_partition mapred_task_is_map \
        mapreduce_job_maps mapreduce_job_reduces";
    check(
        &format!("-mapper 'printenv {numbers} HADOOP_ROOT_LOGGER'"),
        "0\n2\n0\ntrue\n1\n0\n\n",
    );

    let script = r#"echo $map_input_file $mapred_job_id $mapred_tip_id $mapreduce_task_attempt_id; echo side > $TMPDIR/f
        hadoop fs -put $TMPDIR/f $mapred_work_output_dir/side"#;
    std::fs::write(cluster.local("my script"), script).unwrap();
    submit(
        &cluster,
        b"x\n",
        r#"-file "$PWD/my script" -mapper "'$PWD/my script'" -reducer NONE"#,
    )
    .succeeded();
    let job = cluster.job(6).id();
    let task = job.replace("job", "task");
    let input = cluster.fs.uri("in").unwrap();
    let expected = format!(
        "{input} {job} {task}_m_000000 {}_m_000000_0\t\n",
        job.replace("job", "attempt")
    );
    assert_eq!(
        cluster.sengi("fs -cat out/part-00000 out/side").ok(),
        expected + "side\n"
    );
}

#[test]
fn stderr_sets_counters_and_status_and_keeps_a_task_alive() {
    let cluster =
        Cluster::start("--nodes 1 -Dmapreduce.job.maps=1 -Dmapreduce.map.speculative=false");
    let script =
        "exec >&2; seq -f reporter:counter:many,%g,2 3000; echo reporter:counter:g,n,5; echo reporter:counter:g,n,-7
        echo reporter:counter:g,too,many,1; echo 'reporter:status: busy '; echo say:counter:g,other,1
        for beat in $(seq 25); do echo plain; sleep 0.1; done";
    std::fs::write(cluster.local("report"), script).unwrap();
    submit(
        &cluster,
        b"x\n",
        "-files report -mapper report -D mapred.task.timeout=2000",
    )
    .succeeded();
    let status = cluster.job(1).status().unwrap();
    let attempts = cluster.job(1).attempts().unwrap();
    assert_eq!(
        (
            status.counters["many"].len(),
            status.counters["g"].len(),
            status.counter("g", "n")
        ),
        (3000, 1, -2)
    );
    assert!(attempts.iter().any(|attempt| attempt.message == "busy"));
    assert_eq!(
        cluster
            .script(&format!("mapred job -logs {}", status.id))
            .ok()
            .matches("plain")
            .count(),
        25
    );
    submit(
        &cluster,
        b"x\n",
        r#"-mapper 'sh -c "echo say:counter:g,n,1 >&2"' -D stream.stderr.reporter.prefix=say:"#,
    )
    .succeeded();
    assert_eq!(cluster.job(2).status().unwrap().counter("g", "n"), 1);
}

#[test]
fn a_mapper_may_stop_reading_and_bytes_pass_untouched() {
    let cluster = Cluster::start("--nodes 1 -Dmapreduce.job.maps=1");
    check(
        &cluster,
        &"line\n".repeat(1 << 20),
        "-mapper 'head -1'",
        "line\t\n",
    );
    check(
        &cluster,
        "a\n",
        "-mapper 'grep b' -D stream.non.zero.exit.is.failure=false",
        "",
    );
    submit(&cluster, b"\xff\x00\xe9\tv\n", "-mapper cat -reducer cat").succeeded();
    assert_eq!(cluster.parts("out"), [b"\xff\x00\xe9\tv\n"]);
    let text = data::text(1, 8 << 20);
    submit(
        &cluster,
        &text,
        "-mapper cat -combiner cat -reducer cat -io keyonlytext -Dstream.map.input.ignoreKey=true \
        -Dio.sort.mb=1 -Dmapred.compress.map.output=true",
    )
    .succeeded();
    let lines: Vec<&[u8]> = text
        .strip_suffix(b"\n")
        .unwrap()
        .split(|&byte| byte == b'\n')
        .collect();
    assert!(
        data::sorted_lines(&cluster.parts("out")[0])
            == data::sorted_lines(&[lines.join(&b'\n'), vec![b'\n']].concat())
    );
}

#[test]
fn a_long_line_is_in_memory_only_once() {
    let cluster =
        Cluster::start("--nodes 1 -Ddfs.replication=1 -Dmapreduce.job.maps=1 -Dio.sort.mb=1");
    let long = vec![b'k'; 70 << 20];
    let input = [b"a\t1\r\n", &long[..], b"\t2\nz\t", &long[..], b"\nz\t3"].concat();
    cluster.fs.write("/in", &input).unwrap();
    let run = |output: &str, options: &str| {
        let script = format!(
            "sengi run streaming --json -Dmapred.min.split.size=1g -input /in -output {output} {options}"
        );
        let job = cluster.script(&script).outcome().succeeded().json();
        for attempt in job["attempts"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["state"] == "SUCCEEDED")
        {
            assert!(
                attempt["peak_memory"].as_u64().unwrap() < (1 + 70 + 64) << 20,
                "{options}: {attempt}"
            );
        }
    };
    run("/sorted", "-mapper cat -reducer cat");
    let expected = [b"a\t1\n", &long[..], b"\t2\nz\t", &long[..], b"\nz\t3\n"].concat();
    assert!(data::sorted_lines(&cluster.parts("/sorted")[0]) == data::sorted_lines(&expected));
    run("/logged", "-mapper 'sh -c \"cat >&2\"' -reducer NONE");
}

#[test]
fn shipped_files_and_archives_appear_in_the_tasks_folder() {
    let cluster = Cluster::start("--nodes 2 -Dmapreduce.job.maps=1 -Dmapreduce.map.maxattempts=1");
    cluster
        .script(
            "mkdir d; echo inner > d/f; tar czf d.tgz d; tar cf d.tar d; echo one > 'a b'; echo two > c; \
        hadoop fs -put c d.tar /",
        )
        .ok();
    let check = |options: &str, expected| {
        check(
            &cluster,
            "x\n",
            &format!("{options} -reducer NONE -io keyonlytext"),
            expected,
        )
    };
    check(
        r#"-files 'a b,c#renamed' -mapper 'cat "a b" renamed'"#,
        "one\ntwo\n",
    );
    check(
        "-archives d.tgz,d.tar#x -files d#folder -mapper 'cat d.tgz/d/f x/d/f folder/f'",
        "inner\ninner\ninner\n",
    );
    submit(
        &cluster,
        b"x\n",
        "-cacheFile hdfs:///c#n -cacheArchive hdfs:///d.tar#x -mapper 'cat n x/d/f'",
    )
    .succeeded();
    assert_eq!(cluster.parts("out"), [b"inner\t\ntwo\t\n"]);

    cluster
        .script(
            "(cd d; tar cPf ../escapes.tar ../c); head -c 1000000 /dev/zero > zeros; tar czf big.tgz zeros; \
        head -c 300 big.tgz > cut.tgz",
        )
        .ok();
    for (options, cause) in [
        ("escapes.tar", "outside its folder"),
        ("big.tgz -Dsengi.archive.limit=100k", "sengi.archive.limit"),
        ("cut.tgz", "cut.tgz"),
    ] {
        submit(
            &cluster,
            b"x\n",
            &format!("-mapper cat -archives {options}"),
        )
        .failed_with(&[cause]);
    }
}

#[test]
fn failures_name_their_cause_and_have_hadoops_exit_status() {
    let cluster =
        Cluster::start("--nodes 1 -Dmapreduce.map.maxattempts=1 -Dmapreduce.reduce.maxattempts=1");
    std::fs::write(cluster.local("dos.sh"), "#!/bin/sh\r\ncat\r\n").unwrap();
    for (options, status, cause) in [
        (
            r#"-mapper 'sh -c "echo last words >&2; exit 3"'"#,
            1,
            "last words",
        ),
        ("-mapper 'grep b'", 1, "subprocess failed with code 1"),
        ("-mapper true -reducer false", 1, "the reducer `false`"),
        (
            "-mapper absent.py",
            1,
            "absent.py is not in the task's folder or on PATH",
        ),
        (
            "-file dos.sh -mapper dos.sh",
            1,
            "#! line of dos.sh ends in CR",
        ),
        (
            "-mapper cat -D mapred.linerecordreader.maxlength=3",
            1,
            "/in",
        ),
        ("-mapper com.example.Tokenize", 1, "IdentityMapper"),
        (
            "-partitioner com.example.ByDay",
            1,
            "KeyFieldBasedPartitioner",
        ),
        (
            "-inputformat com.example.Logs",
            1,
            "SequenceFileAsTextInputFormat",
        ),
        (
            "-outputformat com.example.Logs",
            1,
            "SequenceFileOutputFormat",
        ),
        ("-libjars a.jar", 1, "SENGI_HADOOP_CLASSPATH"),
        (
            "-inputreader StreamXmlRecordReader,begin=a",
            1,
            "-inputreader",
        ),
        ("-io typedbytes", 1, "typedbytes"),
        ("-io rawbytes", 1, "rawbytes"),
        ("-mapdebug x", 1, "-mapdebug"),
        ("-reducedebug x", 1, "-reducedebug"),
        ("-tokenCacheFile x", 1, "-tokenCacheFile"),
        ("-nonsense x", 1, "unknown option -nonsense"),
        ("-files absent", 2, "absent"),
        ("-input absent", 2, "Input path does not exist"),
        ("-D io.sort.mb=lots", 3, "io.sort.mb"),
        ("-output in", 5, "already exists"),
    ] {
        let failed = submit(&cluster, b"a line\n", options).failed_with(&[cause]);
        assert_eq!(
            (failed.code, failed.stderr.lines().last()),
            (Some(status), Some("Streaming Command Failed!")),
            "{options}"
        );
        assert!(cluster.fs.find("out").unwrap().is_none());
    }
}

#[test]
fn inputs_may_be_many_and_a_job_may_run_in_the_background() {
    let cluster = Cluster::start("--nodes 1");
    let name = |number: usize| format!("/{}{number}", "n".repeat(900));
    sengi_base::parallel::map((0..200).collect(), 8, |number| {
        cluster.fs.write(&name(number), b"x\n").unwrap()
    });
    let inputs: String = (0..200)
        .map(|number| format!(" {}", name(number)))
        .collect();
    let mut command = cluster.sengi(&format!(
        "run streaming -mapper cat -reducer wc -output /long -input {inputs}"
    ));
    command.arg("-Dsengi.input.combine=true").ok();
    assert!(cluster.parts("/long")[0].trim_ascii().starts_with(b"200 "));

    ["a", "b", "c", "_hidden", ".dot"].iter().for_each(|name| {
        cluster
            .fs
            .write(&format!("/d/{name}"), name.as_bytes())
            .unwrap()
    });
    let id = cluster
        .sengi("run streaming -background -verbose -mapper cat -input /d/{a,b},/d/c -input /d -output /out")
        .ok();
    assert_eq!(id.trim(), cluster.job(2).id());
    wait_until("the job ends", || {
        cluster.job(2).status().unwrap().is_finished()
    });
    assert_eq!(cluster.parts("/out"), [b"a\t\na\t\nb\t\nb\t\nc\t\nc\t\n"]);
    assert!(
        cluster
            .sengi("run streaming -help")
            .ok()
            .contains("-lazyOutput")
    );
}

#[test]
fn memory_that_forks_share_counts_once() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/in", b"line\n").unwrap();
    let mapper = "held=$(head -c 20000000 /dev/zero | tr '\\0' x)
        for fork in 1 2 3 4 5 6 7 8; do (sleep 1; :) & done
        wait; cat";
    std::fs::write(cluster.local("forks.sh"), mapper).unwrap();
    let words = "run streaming -input /in -output /out -file forks.sh -reducer NONE \
        -Dmapred.map.tasks=1 -Dmapreduce.map.memory.mb=140 -Dmapreduce.map.maxattempts=1 -mapper";
    cluster.sengi(words).arg("sh forks.sh").ok();
}
