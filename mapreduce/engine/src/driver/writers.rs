//! Which of a driver's jobs read which others' outputs. It is only for showing them as one graph.

use std::collections::HashMap;
use std::path::Path;

use sengi_proto::JobId;
use sengi_proto::jobs::Pipeline;
use sengi_spec::PREDECESSOR_LIMIT;

pub struct Writers {
    pipeline: u64,
    /// The jobs that each output comes from. For one that no job of the cluster has written, those are
    /// the ones that its input comes from.
    by_output: HashMap<String, Vec<JobId>>,
}

impl Writers {
    pub fn new() -> Self {
        Self {
            pipeline: fastrand::u64(..),
            by_output: HashMap::new(),
        }
    }

    /// The place of a job that reads these absolute paths.
    pub fn place_after(&self, inputs: impl Iterator<Item = String>) -> Pipeline {
        let mut after = Vec::new();
        for input in inputs {
            for folder in Path::new(&input).ancestors().filter_map(Path::to_str) {
                after.extend(self.by_output.get(folder).into_iter().flatten());
            }
        }
        after.sort();
        after.dedup();
        after.truncate(PREDECESSOR_LIMIT);
        Pipeline {
            id: self.pipeline,
            after,
        }
    }

    pub fn note(&mut self, output: String, writers: Vec<JobId>) {
        self.by_output.insert(output, writers);
    }
}
