//! Several drivers in one process that do the same work.

use std::path::Path;

use sengi_mapreduce::{
    Driver, Emit, Job, Line, Request, Result, Settings, TextInput, TextOutput, Values,
};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Sorted;

impl Job for Sorted {
    const NAME: &'static str = "sorted";
    type Input = TextInput;
    type Key = [u8];
    type Value = ();
    type Output = TextOutput;

    fn map(&mut self, line: Line, out: &mut impl Emit<[u8], ()>) -> Result<()> {
        out.emit(line.bytes, &())
    }

    fn reduce(&mut self, line: &[u8], _: &mut Values<()>, out: &mut TextOutput) -> Result<()> {
        out.write_line(line)
    }
}

/// A driver that has sorted a file into a temporary folder.
struct HalfDone {
    driver: Driver,
    temporary: String,
    job: String,
}

impl HalfDone {
    fn new(input: &Path) -> Self {
        let mut driver = Driver::local(&Settings::default()).unwrap();
        let temporary = driver.temporary("sorted");
        let status = driver
            .run(Request::new(Sorted, [input.to_str().unwrap()], &temporary))
            .unwrap();
        Self {
            driver,
            temporary,
            job: status.id,
        }
    }

    fn result(&self) -> Vec<u8> {
        self.driver.read(&self.temporary).unwrap()
    }
}

#[test]
fn drivers_on_unnamed_threads_are_independent() {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("in");
    std::fs::write(&input, "b\na\n").unwrap();
    let drivers: Vec<HalfDone> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4)
            .map(|_| scope.spawn(|| HalfDone::new(&input)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    // Each is dropped, and deletes its temporary, before the next reads.
    for driver in drivers {
        assert_eq!(driver.result(), b"a\nb\n");
    }
}

#[test]
fn a_later_driver_resumes_one_that_failed_beside_another() {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("in");
    std::fs::write(&input, "b\na\n").unwrap();
    let first = HalfDone::new(&input);
    let mut failing = HalfDone::new(&input);
    assert_ne!(first.job, failing.job);
    let output = folder.path().join("out");
    failing
        .driver
        .run(Request::new(
            Sorted,
            ["/no/such/input"],
            output.to_str().unwrap(),
        ))
        .unwrap_err();
    let finished_job = failing.job.clone();
    drop(failing);
    drop(first);

    let later = HalfDone::new(&input);
    assert_eq!(later.job, finished_job);
    assert_eq!(later.result(), b"a\nb\n");
}
