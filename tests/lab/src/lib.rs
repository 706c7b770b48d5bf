//! A real control plane in private namespaces.
//!
//! etcd, kube-apiserver, the controller manager, the scheduler, the BPF maps, the connect hook and `bpftool`
//! are real. The kubelet ([`kubelet`]), the CNI agent ([`datapath`]) and the policy engine ([`engine`]) are
//! simulated.

pub mod agent;
pub mod api;
pub mod audit;
pub mod cluster;
pub mod container;
pub mod control_plane;
pub mod datapath;
pub mod disaster;
pub mod engine;
pub mod generated;
pub mod hard_engine;
pub mod harness;
pub mod http;
pub mod incident;
pub mod kubelet;
pub mod maps;
pub mod mirror;
pub mod objects;
pub mod pki;
mod pool;
pub mod process;
pub mod proxy;
pub mod real_engine;
pub mod real_node;
mod reset;
pub mod sandbox;
mod second_opinion;
pub mod talos;
pub mod tenant;
pub mod tools;
pub mod tunnel;
pub mod wait;

pub use cluster::{Lab, Setup};
