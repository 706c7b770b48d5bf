//! The resources that the server has.

use serde::Deserialize;
use unwedge_kube::{Api, ApiError, root};
use unwedge_kube::{collection_under, encode};

/// A kind that can be created.
#[derive(Clone, Debug, PartialEq)]
pub struct Creatable {
    pub group: String,
    pub version: String,
    pub resource: String,
    pub kind: String,
    pub is_namespaced: bool,
}

pub fn list_of(kind: &Creatable, namespace: Option<&str>) -> String {
    collection_under(
        &root(&kind.group, &kind.version),
        namespace,
        &encode(&kind.resource),
    )
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Group {
    pub name: String,
    /// The preferred one first.
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    groups: Vec<Group>,
    resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
    verbs: Vec<String>,
}

/// The core group first.
pub async fn groups(api: &impl Api) -> Result<Vec<Group>, ApiError> {
    let core = Group {
        name: String::new(),
        versions: vec![Version {
            version: "v1".into(),
        }],
    };
    let listing: Listing = api.find("/apis").await?.unwrap_or_default();
    Ok(std::iter::once(core).chain(listing.groups).collect())
}

/// Each resource that stores objects, in the best version that has it.
pub async fn resources(api: &impl Api, group: &Group) -> Result<Vec<Creatable>, ApiError> {
    let mut found: Vec<Creatable> = Vec::new();
    for Version { version } in &group.versions {
        let listing: Listing = api
            .find(&root(&group.name, version))
            .await?
            .unwrap_or_default();
        for Resource {
            name,
            kind,
            namespaced,
            verbs,
        } in listing.resources
        {
            let stores = ["create", "list"]
                .iter()
                .all(|verb| verbs.iter().any(|has| has == verb));
            if stores && !found.iter().any(|known| known.resource == name) {
                found.push(Creatable {
                    group: group.name.clone(),
                    version: version.clone(),
                    resource: name,
                    kind,
                    is_namespaced: namespaced,
                });
            }
        }
    }
    Ok(found)
}
