//! What must hold for any input, for each parser. The fuzzer and the seeded tests both run these.

use std::{path::Path, rc::Rc};

use unwedge::{
    decide::{Glob, risk},
    deploy::{
        mint::{Authority, mint},
        pod::Settings,
        talos::{self, Dialect},
    },
    input::{Lines, yaml_documents},
    kube::{
        access::Server,
        configurations::Wire,
        kubeconfig::{File, Source},
        tls,
    },
    model::{Kind, Namespace, Stored, World},
    observe::{
        bpf, cilium, events,
        evidence::{self, Evidence},
        log_lines::LogParser,
    },
    text,
};

pub type Check = fn(&[u8]);

pub const ALL: [(&str, Check); 7] = [
    ("log", log),
    ("event", event),
    ("bpftool", bpftool),
    ("configuration", configuration),
    ("kubeconfig", kubeconfig),
    ("secrets", secrets),
    ("argument", argument),
];

fn assert_bounded(evidence: &Evidence) {
    let (name, text) = match evidence {
        Evidence::FailedCall { webhook, cause } => (webhook.as_str(), cause),
        Evidence::Denial { webhook, message } => (webhook.as_str(), message),
        Evidence::Lookalike(_, text) => ("x", text),
    };
    assert!(
        (1..=253).contains(&name.len())
            && text::escape(name) == name
            && text.chars().count() <= 203
    );
}

/// How the bytes are cut into reads makes no difference.
fn log(input: &[u8]) {
    let read = |size: usize| {
        let (mut parser, mut found) = (LogParser::default(), Vec::new());
        input
            .chunks(size)
            .for_each(|chunk| parser.feed(chunk, |evidence, time| found.push((evidence, time))));
        found
    };
    let whole = read(usize::MAX);
    assert_eq!(whole, read(1 + input.len() % 13));
    whole
        .iter()
        .for_each(|(evidence, _)| assert_bounded(evidence));

    let mut lines = Vec::new();
    Lines::new(9).feed(input, |line| lines.push(line.to_vec()));
    let expected = input
        .split_inclusive(|byte| *byte == b'\n')
        .filter_map(|line| line.strip_suffix(b"\n"));
    assert!(
        lines
            .iter()
            .map(Vec::as_slice)
            .eq(expected.map(|line| &line[..line.len().min(9)]))
    );
}

fn event(input: &[u8]) {
    let message = String::from_utf8_lossy(input);
    let direct = evidence::in_client_error(&message);
    direct
        .iter()
        .chain(&events::read_watch_line(input).ok().flatten())
        .for_each(assert_bounded);
    let wrapped = serde_json::json!({"type": "ADDED", "object": {"message": message}}).to_string();
    assert_eq!(
        events::read_watch_line(wrapped.as_bytes()).ok(),
        Some(direct)
    );
    assert!(evidence::denials_in_metric(&message).is_none_or(|(name, _)| message.contains(name)));
}

fn bpftool(input: &[u8]) {
    let _ = bpf::read_lookup(input);
    let entries = bpf::read_dump(input, |key, value| {
        cilium::ServiceKey::decode(key).zip(cilium::ServiceValue::decode(value))
    });
    let (entries, backends) = (
        entries.unwrap_or_default(),
        bpf::read_dump(input, cilium::decode_backend).unwrap_or_default(),
    );
    assert!(
        entries
            .keys()
            .all(|key| cilium::ServiceKey::decode(&key.encode()) == Some(*key))
    );
    assert!(
        cilium::services(&entries, &backends)
            .iter()
            .all(|service| service.port != 0)
    );
}

fn configuration(input: &[u8]) {
    let Ok(wire) = serde_json::from_slice::<Wire>(input) else {
        return;
    };
    let config = Rc::new(wire.read(Kind::Validating));
    if let Stored::Record(record) = &config.record {
        assert_eq!(
            Stored::parse(&serde_json::to_string(record).unwrap()),
            config.record
        );
    }
    for webhook in &config.webhooks {
        assert!(
            risk::drain(webhook, &World::default())
                .is_none_or(|risk| webhook.fails_closed() && !risk.fix.is_empty())
        );
    }
}

fn kubeconfig(input: &[u8]) {
    // A path in the input could name any file on this machine.
    let names_a_file = |user: &serde_json::Value| {
        [
            "\"certificate-authority\"",
            "\"client-certificate\"",
            "\"client-key\"",
            "\"tokenFile\"",
        ]
        .iter()
        .any(|key| user.to_string().contains(key))
    };
    let Ok(file) = File::parse(input, Path::new("/nonexistent")) else {
        return;
    };
    if yaml_documents(input).is_ok_and(|documents| !documents.iter().any(names_a_file))
        && let Ok(access) = Source::default().resolve(&[file])
    {
        assert!(access.identity.is_some() || access.token.is_some() || access.plugin.is_some());
        let _ = tls::credential_expiry(&access);
        let _ = access
            .authority
            .is_some()
            .then(|| tls::client_config(&access));
    }
}

fn secrets(input: &[u8]) {
    match Authority::read(input).and_then(|authority| {
        mint(
            &authority,
            1_800_000_000,
            std::time::Duration::from_secs(60),
        )
    }) {
        Ok(minted) => assert!(File::parse(minted.kubeconfig.as_bytes(), Path::new("")).is_ok()),
        Err(message) => assert!(message.chars().count() < 300),
    }
}

fn argument(input: &[u8]) {
    let word = String::from_utf8_lossy(input).into_owned();
    assert!(!text::escape(&word).contains(char::is_control));
    if let Ok(duration) = text::parse_duration(&word) {
        assert!(
            text::parse_duration(&text::span(duration)).is_ok_and(|rounded| rounded <= duration)
        );
    }
    if let Ok(glob) = word.parse::<Glob>() {
        assert!(glob.matches(&word.trim().to_ascii_lowercase().replace(['*', '?'], "x")));
    }
    if let Ok(namespace) = word.parse::<Namespace>() {
        assert!(!namespace.as_str().contains(['\'', '\\', '/', ' ']));
    }
    if let Ok(server) = Server::parse(&word, None) {
        assert!(!server.host.is_empty() && !server.prefix.ends_with('/'));
    }
    // Whatever is accepted comes out of the patch as it went in.
    let flags = ["--node-name".to_owned(), word.clone()];
    for (settings, pointer) in [
        (Settings::new(&word, &[]), "image"),
        (Settings::new("image", &flags), "args/6"),
    ] {
        let Ok(settings) = settings else { continue };
        let patch: Vec<serde_json::Value> = yaml_documents(
            talos::rescue(&settings)
                .render(Dialect::Fields)
                .unwrap()
                .as_bytes(),
        )
        .unwrap();
        assert_eq!(
            patch[0]
                .pointer(&format!("/machine/pods/0/spec/containers/0/{pointer}"))
                .unwrap(),
            &word
        );
    }
}
