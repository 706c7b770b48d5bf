//! Finds the server and the credential, by kubectl's rules.
//!
//! Flags win over files, and the first file to define a name wins over later ones. What this client
//! cannot honour is refused, never ignored.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::{Credential, Identity, Secret, Server, ServerError};
use crate::exec::Plugin;
use crate::file::{self, FileError, YamlError};
use crate::proxy::Proxy;

/// What the connection flags say.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub server: Option<String>,
    pub tls_server_name: Option<String>,
    pub certificate_authority: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub refuses_proxy: bool,
}

pub struct Access {
    pub server: Server,
    pub proxy: Option<Proxy>,
    /// The names of the context and of its cluster, unless a flag leads elsewhere.
    pub context: Option<(String, String)>,
    /// `None` means the system's roots.
    pub authority: Option<Vec<u8>>,
    pub credential: Credential,
    /// Set only where `credential` is empty.
    pub plugin: Option<Plugin>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error("no kubeconfig: pass --kubeconfig or set KUBECONFIG")]
    NoHome,
    #[error("no kubeconfig: none of the files in KUBECONFIG exists ({0})")]
    NoneExists(String),
    #[error("kubeconfig: {0}")]
    File(#[from] FileError),
    #[error("kubeconfig {} is malformed: {}", .0.display(), .1)]
    Malformed(PathBuf, YamlError),
    #[error("kubeconfig {files}: {cause}")]
    Unusable { files: String, cause: ResolveError },
    #[error(transparent)]
    Flags(#[from] ResolveError),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("it has no current-context; is it a kubeconfig? If so, pass --context")]
    NoCurrentContext,
    #[error("it has no {what} {name:?} (it has: {known})")]
    NoEntry {
        what: &'static str,
        name: String,
        known: String,
    },
    #[error("its cluster has no server")]
    NoServer,
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error(
        "the agent does not use a proxy-url; pass a --kubeconfig that reaches its own node's server"
    )]
    Proxy,
    #[error("its proxy-url is not like http://HOST:PORT or socks5://HOST:PORT")]
    BadProxy,
    #[error("insecure-skip-tls-verify is not supported; pass --certificate-authority")]
    Insecure,
    #[error("auth-provider is not supported; use an exec plugin such as kubelogin")]
    AuthProvider,
    #[error("a user name and password are not supported")]
    Password,
    #[error("impersonation (as) is not supported")]
    Impersonation,
    #[error("its user has no client certificate, token or exec plugin")]
    NoCredential,
    #[error("its user has a client-certificate but no client-key")]
    NoKey,
    #[error("{0}-data is redacted; export it with kubectl config view --raw")]
    Redacted(&'static str),
    #[error("{0}-data is not base64")]
    NotBase64(&'static str),
    #[error("{0}: {1}")]
    File(&'static str, FileError),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct File {
    current_context: Option<String>,
    clusters: Option<Vec<Entry>>,
    contexts: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
    #[serde(skip)]
    directory: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: String,
    cluster: Option<Cluster>,
    context: Option<Context>,
    user: Option<User>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: String,
    user: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Cluster {
    server: Option<String>,
    tls_server_name: Option<String>,
    certificate_authority: Option<String>,
    certificate_authority_data: Option<String>,
    insecure_skip_tls_verify: Option<bool>,
    proxy_url: Option<String>,
    disable_compression: Option<bool>,
    extensions: Option<Vec<Value>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct User {
    client_certificate: Option<String>,
    client_certificate_data: Option<String>,
    client_key: Option<String>,
    client_key_data: Option<String>,
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<String>,
    exec: Option<Plugin>,
    auth_provider: Option<serde::de::IgnoredAny>,
    username: Option<String>,
    r#as: Option<String>,
}

impl File {
    /// Relative paths in it start at `directory`.
    pub fn parse(bytes: &[u8], directory: &Path) -> Result<Self, YamlError> {
        // As kubectl does, it goes by way of JSON.
        let document = file::yaml_documents(bytes)?
            .into_iter()
            .next()
            .filter(|document| !document.is_null());
        let json = document.map_or("{}".into(), |document| document.to_string());
        let file: Self = serde_json::from_slice(json.as_bytes()).map_err(|error| {
            let message = error.to_string();
            let expected = message
                .rsplit_once("expected ")
                .and_then(|(_, rest)| rest.split(" at line").next());
            YamlError::WrongType(expected.unwrap_or("as it should be").to_owned())
        })?;
        Ok(Self {
            directory: directory.to_owned(),
            ..file
        })
    }
}

/// An entry, and the directory that its paths start at.
#[derive(Default)]
struct Located<T> {
    entry: T,
    directory: PathBuf,
}

/// The names of a context and its cluster, and their entries.
type Chosen = (Option<(String, String)>, Located<Cluster>, Located<User>);

impl Overrides {
    pub fn load(&self) -> Result<Access, KubeconfigError> {
        if self.kubeconfig.is_none() && self.server.is_some() && self.user().is_some() {
            return Ok(self.resolve(&[])?);
        }
        let paths = self.paths()?;
        let mut files = Vec::new();
        for path in &paths {
            let parsed = File::parse(&file::read(path)?, path.parent().unwrap_or(path));
            files.push(parsed.map_err(|cause| KubeconfigError::Malformed(path.clone(), cause))?);
        }
        self.resolve(&files).map_err(|cause| {
            let names: Vec<_> = paths
                .iter()
                .map(|path| path.display().to_string())
                .collect();
            KubeconfigError::Unusable {
                files: names.join(", "),
                cause,
            }
        })
    }

    fn paths(&self) -> Result<Vec<PathBuf>, KubeconfigError> {
        if let Some(path) = &self.kubeconfig {
            return Ok(vec![path.clone()]);
        }
        let Some(list) = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
            // Not the password database, which a static binary cannot read safely.
            let home = std::env::var_os("HOME").ok_or(KubeconfigError::NoHome)?;
            return Ok(vec![Path::new(&home).join(".kube/config")]);
        };
        let present: Vec<PathBuf> = std::env::split_paths(&list)
            .filter(|path| path.exists())
            .collect();
        if present.is_empty() {
            return Err(KubeconfigError::NoneExists(list.display().to_string()));
        }
        Ok(present)
    }

    pub fn resolve(&self, files: &[File]) -> Result<Access, ResolveError> {
        let (context, cluster, user) = self.context(files)?;
        let Located {
            entry: cluster,
            directory,
        } = cluster;
        let proxy = match set(&cluster.proxy_url) {
            Some(_) if self.refuses_proxy => return Err(ResolveError::Proxy),
            Some(url) => Some(Proxy::parse(url).ok_or(ResolveError::BadProxy)?),
            None => None,
        };
        if cluster.insecure_skip_tls_verify == Some(true) && self.certificate_authority.is_none() {
            return Err(ResolveError::Insecure);
        }
        let url = self
            .server
            .as_deref()
            .or(set(&cluster.server))
            .ok_or(ResolveError::NoServer)?;
        let tls_name = self
            .tls_server_name
            .as_deref()
            .or(set(&cluster.tls_server_name));
        let server = Server::parse(url, tls_name)?;
        let field = "certificate-authority";
        let authority = match &self.certificate_authority {
            Some(path) => Some(read_field(field, path)?),
            None => inline_or_file(
                field,
                &cluster.certificate_authority_data,
                &cluster.certificate_authority,
                &directory,
            )?,
        };

        let Located {
            entry: user,
            directory,
        } = self.user().unwrap_or(user);
        let credential = Credential {
            identity: user.identity(&directory)?,
            token: user.token(&directory)?,
        };
        let plugin = match user.exec {
            _ if !credential.is_empty() => None,
            Some(plugin) => {
                let told = cluster.for_plugin(url, tls_name, authority.as_deref());
                Some(plugin.prepared(&directory, told))
            }
            None if user.auth_provider.is_some() => return Err(ResolveError::AuthProvider),
            None if user.username.is_some() => return Err(ResolveError::Password),
            None => return Err(ResolveError::NoCredential),
        };
        if set(&user.r#as).is_some() {
            return Err(ResolveError::Impersonation);
        }
        Ok(Access {
            server,
            proxy,
            context: context.filter(|_| self.server.is_none()),
            authority,
            credential,
            plugin,
        })
    }

    fn context(&self, files: &[File]) -> Result<Chosen, ResolveError> {
        let current = files.iter().find_map(|file| set(&file.current_context));
        let name = match self.context.as_deref().or(current) {
            Some(name) => name,
            None if files.is_empty() => return Ok(Default::default()),
            None => return Err(ResolveError::NoCurrentContext),
        };
        let context = lookup(
            files,
            "context",
            name,
            |file| &file.contexts,
            |entry| &entry.context,
        )?
        .entry;
        let cluster = lookup(
            files,
            "cluster",
            &context.cluster,
            |file| &file.clusters,
            |entry| &entry.cluster,
        )?;
        let user = match set(&context.user) {
            Some(name) => lookup(files, "user", name, |file| &file.users, |entry| &entry.user)?,
            None => Located::default(),
        };
        Ok((Some((name.to_owned(), context.cluster)), cluster, user))
    }

    /// The user that the flags describe, if they do.
    fn user(&self) -> Option<Located<User>> {
        if self.client_certificate.is_none() && self.token_file.is_none() {
            return None;
        }
        let text = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let entry = User {
            client_certificate: text(&self.client_certificate),
            client_key: text(&self.client_key),
            token_file: text(&self.token_file),
            ..User::default()
        };
        Some(Located {
            entry,
            directory: PathBuf::new(),
        })
    }
}

impl Cluster {
    /// What kubectl tells a plugin of it.
    fn for_plugin(&self, url: &str, tls_name: Option<&str>, authority: Option<&[u8]>) -> Value {
        let is_for_plugins = |one: &&Value| one["name"] == "client.authentication.k8s.io/exec";
        let config = self.extensions.iter().flatten().find(is_for_plugins);
        let mut told = json!({
            "server": url,
            "tls-server-name": tls_name,
            "certificate-authority-data": authority.map(file::to_base64),
            "proxy-url": set(&self.proxy_url),
            "disable-compression": self.disable_compression.filter(|is_set| *is_set),
        });
        if let Some(fields) = told.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        told["config"] = json!(config.map(|one| &one["extension"]));
        told
    }
}

impl User {
    fn identity(&self, directory: &Path) -> Result<Option<Identity>, ResolveError> {
        let chain = inline_or_file(
            "client-certificate",
            &self.client_certificate_data,
            &self.client_certificate,
            directory,
        )?;
        let key = inline_or_file(
            "client-key",
            &self.client_key_data,
            &self.client_key,
            directory,
        )?;
        match (chain, key) {
            (Some(chain), Some(key)) => Ok(Some(Identity {
                chain,
                key: Secret::new(key),
            })),
            (Some(_), None) => Err(ResolveError::NoKey),
            (None, _) => Ok(None),
        }
    }

    fn token(&self, directory: &Path) -> Result<Option<Secret>, ResolveError> {
        let inline = set(&self.token).map(|token| token.as_bytes().to_vec());
        let from_file =
            set(&self.token_file).map(|path| read_field("tokenFile", &directory.join(path)));
        let token = match from_file {
            Some(Ok(token)) => Some(token),
            Some(Err(error)) if inline.is_none() => return Err(error),
            _ => inline,
        };
        let token = token.map(|token| Secret::new(token.trim_ascii()));
        Ok(token.filter(|token| !token.expose().is_empty()))
    }
}

fn set(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

fn lookup<T: Clone + Default>(
    files: &[File],
    what: &'static str,
    name: &str,
    list: fn(&File) -> &Option<Vec<Entry>>,
    value: fn(&Entry) -> &Option<T>,
) -> Result<Located<T>, ResolveError> {
    let mut known = Vec::new();
    for file in files {
        for entry in list(file).iter().flatten() {
            if entry.name == name {
                return Ok(Located {
                    entry: value(entry).clone().unwrap_or_default(),
                    directory: file.directory.clone(),
                });
            }
            known.push(entry.name.as_str());
        }
    }
    Err(ResolveError::NoEntry {
        what,
        name: name.into(),
        known: crate::text::clip(&known.join(", "), 200),
    })
}

fn inline_or_file(
    field: &'static str,
    data: &Option<String>,
    path: &Option<String>,
    directory: &Path,
) -> Result<Option<Vec<u8>>, ResolveError> {
    match (set(data), set(path)) {
        (Some("DATA+OMITTED" | "REDACTED"), _) => Err(ResolveError::Redacted(field)),
        (Some(data), _) => file::from_base64(data)
            .map(Some)
            .ok_or(ResolveError::NotBase64(field)),
        (None, Some(path)) => read_field(field, &directory.join(path)).map(Some),
        (None, None) => Ok(None),
    }
}

fn read_field(field: &'static str, path: &Path) -> Result<Vec<u8>, ResolveError> {
    file::read(path).map_err(|cause| ResolveError::File(field, cause))
}
