//! Running on local files through a private cluster, where they have the same absolute paths.

use sengi_base::Result;
use sengi_dfs::FileSystem;
use sengi_dfs::{Copier, guarding, parent, unfinished_name};

pub struct Mirror {
    pub local: FileSystem,
    cluster: FileSystem,
    pub outputs: Vec<String>,
}

impl Mirror {
    pub fn new(cluster: FileSystem) -> Result<Self> {
        Ok(Self {
            local: FileSystem::local()?,
            cluster,
            outputs: Vec::new(),
        })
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
        copier
            .run(copier.plan(sources))
            .into_iter()
            .next()
            .map_or_else(|| self.local.resolve(pattern), Err)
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
                copier
                    .copy(folder, &temporary)
                    .and_then(|()| self.local.rename(&temporary, output))
            })?;
        }
        Ok(())
    }
}
