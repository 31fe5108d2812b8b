//! Loops: jobs whose task processes, and the input that those have parsed, last from one round to the next.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow;

use sengi_dfs::{AttemptState, JobHandle, TaskKind};
use sengi_proto::jobs::ShippedFile;

use super::Driver;
use crate::Result;
use crate::submit::{Plan, for_staging, upload_program};

#[derive(Default)]
pub struct Rounds {
    id: u64,
    /// Uploaded once for all rounds.
    program: Option<ShippedFile>,
    /// The identities of the splits of each job that is running, by its output.
    splits: HashMap<String, Vec<u64>>,
    /// The node that read each split last.
    nodes: HashMap<u64, String>,
}

impl Driver {
    /// Calls `round` with the state that it last continued with, until it breaks.
    ///
    /// The jobs that it runs keep their [`Cached`](crate::Cached) input in memory, and their maps return to the
    /// same nodes. State that changes reaches the tasks as a job's parameters, or as a side file.
    ///
    /// ```
    /// # use sengi_mapreduce::*;
    /// # use std::ops::ControlFlow;
    /// fn until_settled<J: Job>(driver: &mut Driver, input: &str, step: fn(Vec<u8>) -> J) -> Result<Vec<u8>> {
    ///     driver.repeat(Vec::new(), |driver, state| {
    ///         let output = driver.temporary("state");
    ///         let moved = driver.run(Request::new(step(state), [input], &output))?.counter("loop", "moved");
    ///         let state = driver.read(&output)?;
    ///         Ok(if moved == 0 { ControlFlow::Break(state) } else { ControlFlow::Continue(state) })
    ///     })
    /// }
    /// ```
    pub fn repeat<S, T>(
        &mut self,
        first: S,
        mut round: impl FnMut(&mut Self, S) -> Result<ControlFlow<T, S>>,
    ) -> Result<T> {
        let id = fastrand::u64(..);
        let (outer, mut state) = (
            self.rounds.replace(Rounds {
                id,
                ..Rounds::default()
            }),
            first,
        );
        let outcome = loop {
            match round(self, state) {
                Ok(ControlFlow::Continue(next)) => state = next,
                Ok(ControlFlow::Break(result)) => break Ok(result),
                Err(error) => break Err(error),
            }
        };
        self.rounds = outer;
        crate::formats::forget_loop(id);
        outcome
    }

    /// Makes a job part of the loop, if one is running, and returns whether one is.
    pub(super) fn join_loop(&mut self, plan: &mut Plan, ships_program: bool) -> Result<bool> {
        let Some(rounds) = &mut self.rounds else {
            return Ok(false);
        };
        if ships_program && rounds.program.is_none() {
            rounds.program = Some(upload_program(
                &for_staging(&self.fs)?,
                self.stages.scratch_path()?,
            )?);
        }
        plan.spec.loop_id = Some(rounds.id);
        plan.spec.files.extend(rounds.program.clone());
        let mut identities = Vec::new();
        for index in 0..plan.meta.splits.len() {
            let mut hasher = DefaultHasher::new();
            plan.raw_split(index).hash(&mut hasher);
            let (identity, split) = (hasher.finish(), &mut plan.meta.splits[index]);
            split.identity = Some(identity);
            if let Some(node) = rounds.nodes.get(&identity) {
                (split.hosts, split.racks) = (vec![node.clone()], Vec::new());
            }
            identities.push(identity);
        }
        rounds.splits.insert(plan.spec.output.clone(), identities);
        Ok(true)
    }

    pub(super) fn note_round(&mut self, job: &JobHandle, output: &str) -> Result<()> {
        let Some((identities, rounds)) = self
            .rounds
            .as_mut()
            .and_then(|it| Some((it.splits.remove(output)?, it)))
        else {
            return Ok(());
        };
        for map in job
            .attempts()?
            .into_iter()
            .filter(|it| it.kind == TaskKind::Map && it.state == AttemptState::Succeeded)
        {
            let index = map.id.parse::<sengi_proto::AttemptId>()?.index as usize;
            rounds
                .nodes
                .extend(identities.get(index).map(|&identity| (identity, map.node)));
        }
        Ok(())
    }
}
