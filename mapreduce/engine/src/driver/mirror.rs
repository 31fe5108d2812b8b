//! Running on local files through a private cluster, where they have the same absolute paths.

use sengi_base::Result;
use sengi_dfs::{Copier, FileSystem, guarding, parent, unfinished_name};

pub struct Mirror {
    local: FileSystem,
    cluster: FileSystem,
    outputs: Vec<String>,
}

impl Mirror {
    pub fn new(cluster: FileSystem) -> Result<Self> {
        Ok(Self {
            local: FileSystem::local()?,
            cluster,
            outputs: Vec::new(),
        })
    }

    pub fn local(&self) -> &FileSystem {
        &self.local
    }

    /// Names a path for [`Self::copy_outputs_back`].
    pub fn add_output(&mut self, path: String) {
        self.outputs.push(path);
    }

    /// A pattern that matches nothing is left for the job to refuse.
    pub fn copy_in(&mut self, pattern: &str) -> Result<String> {
        let mut sources = Vec::new();
        for source in self.local.glob(pattern)? {
            self.cluster.create_dir_all(parent(&source.path))?;
            sources.push((source.clone(), source.path));
        }
        let copier = Copier {
            overwrite: true,
            direct: true,
            ..Copier::new(&self.local, &self.cluster)
        };
        let errors = copier.run(copier.plan(sources));
        match errors.into_iter().next() {
            Some(error) => Err(error),
            None => self.local.resolve(pattern),
        }
    }

    /// An output appears under its name only when all of it is there.
    pub fn copy_outputs_back(self) -> Result<()> {
        for output in &self.outputs {
            let Some(folder) = self.cluster.find(output)? else {
                continue;
            };
            let temporary = unfinished_name(output);
            let copier = Copier {
                direct: true,
                ..Copier::new(&self.cluster, &self.local)
            };
            guarding(&self.local, &temporary, || {
                copier.copy(folder, &temporary)?;
                self.local.rename(&temporary, output)
            })?;
        }
        Ok(())
    }
}
