//! Loops: jobs whose task processes, and the input that those have parsed, last from one round to
//! the next.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use sengi_dfs::{AttemptState, FileSystem, JobHandle, TaskKind};
use sengi_proto::AttemptId;
use sengi_proto::jobs::ShippedFile;

use super::stages::Stages;
use crate::Result;
use crate::submit::{Plan, for_staging, upload_program};

/// What one loop remembers between its rounds.
pub struct Rounds {
    id: u64,
    /// Uploaded once for all rounds.
    program: Option<ShippedFile>,
    /// The identities of the splits of each job that is running, by its output.
    splits: HashMap<String, Vec<u64>>,
    /// The node that read each split last.
    nodes: HashMap<u64, String>,
}

impl Rounds {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            program: None,
            splits: HashMap::new(),
            nodes: HashMap::new(),
        }
    }

    pub fn upload_program_once(&mut self, fs: &FileSystem, stages: &mut Stages) -> Result<()> {
        if self.program.is_none() {
            self.program = Some(upload_program(&for_staging(fs)?, stages.scratch_path()?)?);
        }
        Ok(())
    }

    /// Makes a job part of the loop, and sends each of its maps to the node that read its split
    /// last.
    pub fn join(&mut self, plan: &mut Plan) {
        plan.spec.loop_id = Some(self.id);
        plan.spec.files.extend(self.program.clone());
        let mut identities = Vec::new();
        for index in 0..plan.meta.splits.len() {
            let mut hasher = DefaultHasher::new();
            plan.raw_split(index).hash(&mut hasher);
            let identity = hasher.finish();
            let split = &mut plan.meta.splits[index];
            split.identity = Some(identity);
            if let Some(node) = self.nodes.get(&identity) {
                split.hosts = vec![node.clone()];
                split.racks = Vec::new();
            }
            identities.push(identity);
        }
        self.splits.insert(plan.spec.output.clone(), identities);
    }

    /// Notes where the maps of a finished job ran.
    pub fn note_nodes(&mut self, job: &JobHandle, output: &str) -> Result<()> {
        let Some(identities) = self.splits.remove(output) else {
            return Ok(());
        };
        for attempt in job.attempts()? {
            if attempt.kind != TaskKind::Map || attempt.state != AttemptState::Succeeded {
                continue;
            }
            let index = attempt.id.parse::<AttemptId>()?.index as usize;
            if let Some(&identity) = identities.get(index) {
                self.nodes.insert(identity, attempt.node);
            }
        }
        Ok(())
    }
}
