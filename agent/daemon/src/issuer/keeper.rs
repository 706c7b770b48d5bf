//! Keeps a kubeconfig fresh, from the node's own CA.
//!
//! Talos rewrites the CA's two files in place, one after the other. A pair that is cut short or does not
//! belong together signs nothing, and leaves the last kubeconfig as it is.

use std::convert::Infallible;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::sleep;
use unwedge_kube::access::{Identity, Secret};
use unwedge_kube::file::{self, FileError};

use super::mint::{Authority, MintError, Terms, mint};
use super::{renewal, text as words};
use crate::environment::Environment;
use crate::log::line::{Line, LogFormat};

/// How often the issuer looks at the CA and the clock.
pub const ISSUER_READ: Duration = Duration::from_secs(2);

/// Its owner and its group may read it.
const MODE: u32 = 0o440;

#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error(transparent)]
    Read(#[from] FileError),
    #[error(transparent)]
    Mint(#[from] MintError),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
}

pub struct Issuer {
    authority: PathBuf,
    out: PathBuf,
    terms: Terms,
    last: Option<Issued>,
}

struct Issued {
    /// `ca.crt` as it was read, and the certificate in it.
    file: Vec<u8>,
    authority: String,
    signed: i64,
    expiry: i64,
}

pub struct Renewal {
    pub expiry: i64,
    pub has_new_authority: bool,
}

impl Issuer {
    pub fn new(authority: PathBuf, out: PathBuf, terms: Terms) -> Self {
        Self {
            authority,
            out,
            terms,
            last: None,
        }
    }

    /// `None` if the kubeconfig is good as it is. The key is read only to sign.
    pub fn renew_if_due(&mut self, now: i64) -> Result<Option<Renewal>, IssueError> {
        let chain = file::read(&self.authority.join("ca.crt"))?;
        let path = self.out.join("kubeconfig");
        let is_good =
            |last: &Issued| last.file == chain && !renewal::is_due(last.signed, last.expiry, now);
        if self.last.as_ref().is_some_and(is_good) && path.exists() {
            return Ok(None);
        }
        // The API server may get its new certificate later. So the last CA is trusted until the next renewal.
        let replaced = self.last.as_ref().filter(|last| last.file != chain);
        let has_new_authority = replaced.is_some();
        self.terms.also_trusted = replaced
            .map(|last| last.authority.clone())
            .unwrap_or_default();
        let key = Secret::new(file::read(&self.authority.join("ca.key"))?);
        let minted = mint(
            &Authority(Identity {
                chain: chain.clone(),
                key,
            }),
            now,
            &self.terms,
        )?;
        self.store(&minted.kubeconfig)
            .map_err(|error| IssueError::Write(path, error))?;
        self.last = Some(Issued {
            file: chain,
            authority: minted.authority,
            signed: now,
            expiry: minted.expiry,
        });
        Ok(Some(Renewal {
            expiry: minted.expiry,
            has_new_authority,
        }))
    }

    /// By rename, so that a reader sees the old one or the new.
    fn store(&self, kubeconfig: &str) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.out)?;
        draft.write_all(kubeconfig.as_bytes())?;
        draft
            .as_file()
            .set_permissions(fs::Permissions::from_mode(MODE))?;
        draft.persist(self.out.join("kubeconfig"))?;
        Ok(())
    }
}

/// No error ends it: a static pod that has exited makes the whole Talos machine not ready.
pub async fn keep_fresh(env: &impl Environment, mut issuer: Issuer) -> Infallible {
    let mut last = String::new();
    let mut say = |line: Line| {
        if line.text != last {
            let _ = env.write(&LogFormat::Text.format(&line, "", 0));
            last = line.text;
        }
    };
    while let Err(error) = env.forbid_sockets() {
        say(words::unconfined(&error));
        sleep(ISSUER_READ).await;
    }
    loop {
        match issuer.renew_if_due(env.now().unix) {
            Ok(Some(renewal)) => say(words::issued(renewal.expiry, renewal.has_new_authority)),
            Ok(None) => {}
            Err(error) => say(words::cannot_issue(&error)),
        }
        sleep(ISSUER_READ).await;
    }
}
