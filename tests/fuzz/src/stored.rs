//! What the agent stores in a cluster, and reads back after anyone may have edited it.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use unwedge::report::history_text;
use unwedge_core::history::{History, HistoryBuffer};
use unwedge_core::model::{GuardRecord, Heartbeat, Mark, Now, Stored};
use unwedge_daemon::resources::guard;

pub fn assert_round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(stored: &Stored<T>) {
    if let Stored::Valid(value) = stored {
        let again = serde_json::to_string(value).unwrap();
        assert_eq!(Stored::parse(Some(&again)), *stored);
    }
}

pub fn annotation(input: &[u8]) {
    let text = String::from_utf8_lossy(input).into_owned();
    assert_round_trip(&Stored::<Heartbeat>::parse(Some(&text)));
    assert_round_trip(&Stored::<Mark>::parse(Some(&text)));
    let record = Stored::<GuardRecord>::parse(Some(&text));
    assert_round_trip(&record);
    // No name breaks out of the lists in the guard's expression.
    if let Some(record) = record.valid() {
        let policy = guard::policy(&record.owners);
        let expression = policy["spec"]["matchConditions"][0]["expression"]
            .as_str()
            .unwrap();
        let users = expression
            .strip_prefix("request.userInfo.username in ")
            .unwrap();
        let mut lists = serde_json::Deserializer::from_str(users).into_iter::<Vec<String>>();
        let accounts: usize = record.owners.values().map(|accounts| accounts.len()).sum();
        assert_eq!(lists.next().unwrap().unwrap().len(), accounts);
    }
}

/// Any entry can be shown, and one that is readable stays so when what it has open is ended.
pub fn history(input: &[u8]) {
    let entry = (
        "20270115-080000".to_owned(),
        String::from_utf8_lossy(input).into_owned(),
    );
    let mut history = History::parse(BTreeMap::from([entry]));
    assert_eq!(history.episodes.len() + history.unreadable().count(), 1);
    let _ = (history_text::json(&history), history_text::lines(&history));
    assert!(history.changes().is_empty());

    HistoryBuffer::default().end_unseen(&mut history, i64::MAX, Now::default());
    assert!(history.open_spans().all(|span| span.start == i64::MAX));
    for (id, text) in history.changes() {
        let again = History::parse(BTreeMap::from([(id, text.unwrap())]));
        assert_eq!(again.episodes, history.episodes);
    }
}
