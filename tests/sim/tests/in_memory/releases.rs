//! The fixtures of a release, and the checks that every release's tests make with them.

use std::rc::Rc;

use clap::CommandFactory;
use serde_json::Value;
use sim::Cluster;
use sim::process::{Running, rules_in};
use unwedge::cli::Cli;

/// By its commit.
pub struct Release(pub &'static str);

impl Release {
    pub fn file(&self, name: &str) -> String {
        let directory = env!("CARGO_MANIFEST_DIR");
        std::fs::read_to_string(format!("{directory}/fixtures/{}/{name}", self.0)).unwrap()
    }

    pub fn fixture(&self, name: &str) -> Value {
        self.file(&format!("{name}.json")).parse().unwrap()
    }

    /// Today's agent, with this release's RBAC.
    pub fn agent(&self, cluster: &Rc<Cluster>, flags: &str) -> Running {
        let rules = rules_in(&self.file("rbac.yaml"));
        cluster.on_node(0).with_rules(rules).agent(flags)
    }
}

/// Each line has a command and its flags.
pub fn assert_flags_exist(lines: &str) {
    let mut cli = Cli::command();
    cli.build();
    for line in lines.lines() {
        let mut words = line.split(' ');
        let command = cli.find_subcommand(words.next().unwrap()).unwrap();
        let spellings = |flag: &clap::Arg| {
            [
                flag.get_long().map(|long| format!("--{long}")),
                flag.get_short().map(|short| format!("-{short}")),
            ]
        };
        let flags: Vec<String> = command
            .get_arguments()
            .flat_map(spellings)
            .flatten()
            .collect();
        words.for_each(|flag| assert!(flags.iter().any(|known| known == flag), "{line}: {flag}"));
    }
}

/// Whether all that was there still is. New fields may have come.
pub fn assert_holds(now: &Value, then: &Value, path: &str) {
    match then {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, then)| assert_holds(now.get(name).expect(name), then, name)),
        Value::Array(items) if !items.is_empty() => items
            .iter()
            .enumerate()
            .for_each(|(index, then)| assert_holds(&now[index], then, path)),
        _ => assert_eq!(now, then, "{path}"),
    }
}
