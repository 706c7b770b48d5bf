//! Finds the server and the credential, by kubectl's rules.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{
    access::{Access, Identity, Secret, Server},
    exec::Plugin,
};
use crate::input::{from_base64, read_file, yaml_documents};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Source {
    /// The kubeconfig [default: the files in KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The context to use instead of the current one
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The API server's URL, instead of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub server: Option<String>,
    /// The name to expect in the API server's certificate
    #[arg(long, value_name = "NAME")]
    pub tls_server_name: Option<String>,
    /// The cluster's CA. With --server and a credential below, no kubeconfig is needed
    #[arg(long, value_name = "FILE")]
    pub certificate_authority: Option<PathBuf>,
    /// A client certificate, instead of the kubeconfig's user
    #[arg(long, value_name = "FILE", requires = "client_key")]
    pub client_certificate: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "client_certificate")]
    pub client_key: Option<PathBuf>,
    /// A file with a bearer token, instead of the kubeconfig's user
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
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
    pub fn parse(bytes: &[u8], directory: &Path) -> Result<Self, String> {
        let file: Self = yaml_documents(bytes)?
            .into_iter()
            .next()
            .unwrap_or_default();
        Ok(Self {
            directory: directory.to_owned(),
            ..file
        })
    }
}

impl Source {
    pub fn load(&self) -> Result<Access, String> {
        let has_credential = self.client_certificate.is_some() || self.token_file.is_some();
        if self.kubeconfig.is_none() && self.server.is_some() && has_credential {
            return self.resolve(&[]);
        }
        let paths = self.paths()?;
        let parse = |path: &PathBuf| {
            File::parse(
                &read_file(path).map_err(|error| format!("kubeconfig: {error}"))?,
                path.parent().unwrap_or(path),
            )
            .map_err(|error| format!("kubeconfig {} is malformed: {error}", path.display()))
        };
        let files = paths.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        let names: Vec<_> = paths
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        self.resolve(&files)
            .map_err(|error| format!("kubeconfig {}: {error}", names.join(", ")))
    }

    fn paths(&self) -> Result<Vec<PathBuf>, String> {
        if let Some(path) = &self.kubeconfig {
            return Ok(vec![path.clone()]);
        }
        let Some(list) = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
            let home =
                std::env::home_dir().ok_or("no kubeconfig: pass --kubeconfig or set KUBECONFIG")?;
            return Ok(vec![home.join(".kube/config")]);
        };
        let present: Vec<PathBuf> = std::env::split_paths(&list)
            .filter(|path| path.exists())
            .collect();
        if present.is_empty() {
            return Err(format!(
                "no kubeconfig: none of the files in KUBECONFIG exists ({})",
                list.display()
            ));
        }
        Ok(present)
    }

    /// Flags win over files, and the first file to define a name wins over later ones.
    pub fn resolve(&self, files: &[File]) -> Result<Access, String> {
        let current = self.context.clone().or_else(|| {
            files
                .iter()
                .find_map(|file| set(&file.current_context).map(String::from))
        });
        let (mut cluster, mut user) = (
            (Cluster::default(), Path::new("")),
            (User::default(), Path::new("")),
        );
        if let Some(name) = current {
            let (context, _) = lookup(
                files,
                "context",
                &name,
                |file| &file.contexts,
                |entry| &entry.context,
            )?;
            cluster = lookup(
                files,
                "cluster",
                &context.cluster,
                |file| &file.clusters,
                |entry| &entry.cluster,
            )?;
            if let Some(name) = set(&context.user) {
                user = lookup(files, "user", name, |file| &file.users, |entry| &entry.user)?;
            }
        } else if !files.is_empty() {
            return Err(
                "it has no current-context; is it a kubeconfig? If so, pass --context".into(),
            );
        }

        let (cluster, directory) = cluster;
        if set(&cluster.proxy_url).is_some() {
            return Err(
                "proxy-url is not supported; pass a --kubeconfig that reaches the server directly"
                    .into(),
            );
        }
        if cluster.insecure_skip_tls_verify == Some(true) && self.certificate_authority.is_none() {
            return Err(
                "insecure-skip-tls-verify is not supported; pass --certificate-authority".into(),
            );
        }
        let url = self
            .server
            .as_deref()
            .or(set(&cluster.server))
            .ok_or("its cluster has no server")?;
        let server = Server::parse(
            url,
            self.tls_server_name
                .as_deref()
                .or(set(&cluster.tls_server_name)),
        )?;
        let authority = match &self.certificate_authority {
            Some(path) => Some(read_file(path)?),
            None => inline_or_file(
                "certificate-authority",
                &cluster.certificate_authority_data,
                &cluster.certificate_authority,
                directory,
            )?,
        };
        let (user, directory) = self
            .user_from_flags()
            .map_or(user, |user| (user, Path::new("")));
        let (identity, token) = (user.identity(directory)?, user.token(directory)?);
        let plugin = user
            .exec
            .filter(|_| identity.is_none() && token.is_none())
            .map(|plugin| plugin.relative_to(directory));
        if identity.is_none() && token.is_none() && plugin.is_none() {
            return Err(match (user.auth_provider, user.username) {
                (Some(_), _) => {
                    "auth-provider is not supported; use an exec plugin such as kubelogin".into()
                }
                (_, Some(_)) => "a user name and password are not supported".into(),
                _ => "its user has no client certificate, token or exec plugin".to_owned(),
            });
        }
        if set(&user.r#as).is_some() {
            return Err("impersonation (as) is not supported".into());
        }
        Ok(Access {
            server,
            authority,
            identity,
            token,
            plugin,
        })
    }

    fn user_from_flags(&self) -> Option<User> {
        let text = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        (self.client_certificate.is_some() || self.token_file.is_some()).then(|| User {
            client_certificate: text(&self.client_certificate),
            client_key: text(&self.client_key),
            token_file: text(&self.token_file),
            ..User::default()
        })
    }
}

impl User {
    fn identity(&self, directory: &Path) -> Result<Option<Identity>, String> {
        let chain = inline_or_file(
            "client-certificate",
            &self.client_certificate_data,
            &self.client_certificate,
            directory,
        )?;
        match (
            chain,
            inline_or_file(
                "client-key",
                &self.client_key_data,
                &self.client_key,
                directory,
            )?,
        ) {
            (Some(chain), Some(key)) => Ok(Some(Identity {
                chain,
                key: Secret::new(key),
            })),
            (Some(_), None) => Err("its user has a client-certificate but no client-key".into()),
            (None, _) => Ok(None),
        }
    }

    fn token(&self, directory: &Path) -> Result<Option<Secret>, String> {
        let inline = set(&self.token).map(|token| token.as_bytes().to_vec());
        let token = match set(&self.token_file).map(|path| read_file(&directory.join(path))) {
            Some(Ok(token)) => Some(token),
            Some(Err(error)) if inline.is_none() => return Err(format!("tokenFile: {error}")),
            _ => inline,
        };
        Ok(token
            .map(|token| Secret::new(token.trim_ascii()))
            .filter(|token| !token.expose().is_empty()))
    }
}

fn set(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

fn lookup<'a, T: Clone + Default>(
    files: &'a [File],
    what: &str,
    name: &str,
    list: fn(&File) -> &Option<Vec<Entry>>,
    value: fn(&Entry) -> &Option<T>,
) -> Result<(T, &'a Path), String> {
    let mut entries = files
        .iter()
        .flat_map(|file| list(file).iter().flatten().map(move |entry| (entry, file)));
    let known = crate::text::some_of(entries.clone().map(|(entry, _)| &entry.name));
    let (entry, file) = entries
        .find(|(entry, _)| entry.name == name)
        .ok_or_else(|| format!("it has no {what} {name:?} (it has: {known})"))?;
    Ok((value(entry).clone().unwrap_or_default(), &file.directory))
}

fn inline_or_file(
    field: &str,
    data: &Option<String>,
    path: &Option<String>,
    directory: &Path,
) -> Result<Option<Vec<u8>>, String> {
    match (set(data), set(path)) {
        (Some("DATA+OMITTED" | "REDACTED"), _) => Err(format!(
            "{field}-data is redacted; export it with kubectl config view --raw"
        )),
        (Some(data), _) => from_base64(data)
            .map(Some)
            .ok_or_else(|| format!("{field}-data is not base64")),
        (None, Some(path)) => read_file(&directory.join(path))
            .map(Some)
            .map_err(|error| format!("{field}: {error}")),
        (None, None) => Ok(None),
    }
}
