//! Finds and follows the API server's log files through rotation, restarts and reboots.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use unwedge_core::model::{Now, Tick};
use unwedge_core::timing::LOOKBACK;

use super::evidence::Evidence;
use super::log_lines::LogParser;
use super::observations::Origin;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, std::io::Error),
    #[error("no API server log under {} yet", .0.display())]
    Absent(PathBuf),
}

const MOST_FILES: usize = 16;
/// How far behind the end of a file reading may be. The kubelet rotates at 10 MiB.
const BACKLOG_LIMIT: u64 = 128 << 20;
const CHUNK: usize = 64 << 10;

pub struct LogFiles {
    root: PathBuf,
    followed: Vec<Followed>,
}

struct Followed {
    file: File,
    identity: (u64, u64),
    offset: u64,
    parser: LogParser,
    /// It was rotated away or removed, and is let go once read to its end.
    gone: bool,
}

/// The log files under a pod log directory, newest first. `root` may also be a log file itself.
pub fn discover(root: &Path) -> std::io::Result<Vec<(PathBuf, Metadata)>> {
    let mut paths = vec![root.to_owned()];
    if root.metadata()?.is_dir() {
        let pods = root.read_dir()?.flatten();
        let pods = pods.filter(|pod| {
            pod.file_name()
                .as_encoded_bytes()
                .starts_with(b"kube-system_kube-apiserver")
        });
        let logs = pods
            .filter_map(|pod| pod.path().join("kube-apiserver").read_dir().ok())
            .flatten()
            .flatten();
        paths.extend(logs.map(|log| log.path()).filter(|path| {
            path.extension()
                .is_none_or(|end| end != "gz" && end != "tmp")
        }));
    }
    let with_metadata = paths
        .into_iter()
        .filter_map(|path| path.metadata().ok().map(|metadata| (path, metadata)));
    let mut files: Vec<_> = with_metadata
        .filter(|(_, metadata)| metadata.is_file())
        .collect();
    files.sort_unstable_by_key(|(_, metadata)| -metadata.mtime());
    files.truncate(MOST_FILES);
    Ok(files)
}

impl LogFiles {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            followed: Vec::new(),
        }
    }

    /// Picks up new files. The error says why there is nothing to follow.
    pub fn rescan(&mut self, now: Now) -> Result<(), LogError> {
        let found =
            discover(&self.root).map_err(|error| LogError::Unreadable(self.root.clone(), error))?;
        let identity = |metadata: &Metadata| (metadata.dev(), metadata.ino());
        for followed in &mut self.followed {
            followed.gone = !found
                .iter()
                .any(|(_, metadata)| identity(metadata) == followed.identity);
        }
        let mut problem = LogError::Absent(self.root.clone());
        for (path, metadata) in &found {
            if self
                .followed
                .iter()
                .any(|followed| followed.identity == identity(metadata))
            {
                continue;
            }
            let offset = if now.since(now.tick_at(metadata.mtime())) < LOOKBACK {
                0
            } else {
                metadata.len()
            };
            match File::open(path) {
                Ok(file) => self.followed.push(Followed {
                    file,
                    identity: identity(metadata),
                    offset,
                    parser: LogParser::default(),
                    gone: false,
                }),
                Err(error) => problem = LogError::Unreadable(path.clone(), error),
            }
        }
        if self.followed.is_empty() {
            Err(problem)
        } else {
            Ok(())
        }
    }

    /// Reads one chunk of each file that has grown. Returns whether any had.
    pub fn read(&mut self, now: Now, mut visit: impl FnMut(Evidence, Origin, Tick)) -> bool {
        let mut grown = false;
        self.followed.retain_mut(|followed| {
            let read = followed.read(now, &mut visit).unwrap_or(false);
            grown |= read;
            read || !followed.gone
        });
        grown
    }
}

impl Followed {
    fn read(
        &mut self,
        now: Now,
        visit: &mut impl FnMut(Evidence, Origin, Tick),
    ) -> std::io::Result<bool> {
        let metadata = self.file.metadata()?;
        let length = metadata.len();
        let earliest = length.saturating_sub(BACKLOG_LIMIT);
        if self.offset > length || self.offset < earliest {
            self.offset = earliest;
            self.parser = LogParser::default();
        }
        let mut chunk = vec![
            0;
            usize::try_from(length - self.offset)
                .unwrap_or(CHUNK)
                .min(CHUNK)
        ];
        if chunk.is_empty() {
            return Ok(false);
        }
        let size = self.file.read_at(&mut chunk, self.offset)?;
        chunk.truncate(size);
        self.offset += size as u64;
        // klog's own time has no year or zone, so a plain file is dated by its last write.
        self.parser.feed(&chunk, |evidence, origin, time| {
            visit(
                evidence,
                origin,
                now.tick_at(time.unwrap_or(metadata.mtime())),
            )
        });
        Ok(size > 0)
    }
}

#[cfg(test)]
mod tests;
