//! What each release stores in a cluster. These texts never change: later releases must read them all.

use unwedge::model::{Opening, Remedy, Saved, Stored};

#[test]
fn version_1_is_read_whole() {
    let text = r#"{"version":1,"webhooks":{"a":{"remedy":"drop","holder":"cp1","beat":3,"since":10,"wideSince":20},"b":{"remedy":"exempt","holder":"","beat":0,"since":10,"until":30}}}"#;
    let Stored::Record(record) = Stored::parse(text) else {
        panic!()
    };
    assert_eq!(
        record.webhooks["a"],
        Opening {
            remedy: Remedy::Drop,
            holder: "cp1".into(),
            beat: 3,
            since: 10,
            until: None,
            wide_since: Some(20)
        }
    );
    assert_eq!(serde_json::to_string(&record).unwrap(), text);

    let text =
        r#"{"version":1,"replicas":3,"since":10,"until":30,"holder":"cp1","names":["c","a"]}"#;
    let saved: Saved = serde_json::from_str(text).unwrap();
    assert_eq!(
        (
            saved.replicas,
            serde_json::to_string(&saved).unwrap().as_str()
        ),
        (3, text)
    );
}

#[test]
fn a_later_version_is_told_from_damage() {
    assert_eq!(
        Stored::parse(r#"{"version":2,"anything":[]}"#),
        Stored::Newer
    );
    assert_eq!(Stored::parse(r#"{"version":1,"webh"#), Stored::Damaged);
}
