//! Running advice as it is printed.

use lab::Lab;
use lab::tools::{self, Ran, run_with_input};

/// Pastes the advised command that holds these words into a terminal, and answers yes if it asks.
#[track_caller]
pub fn follow(lab: &Lab, printed: &str, words: &str) -> Ran {
    paste(lab, sim::advice::command(printed, words))
}

/// Programs in the lab's `bin` come first.
pub fn paste(lab: &Lab, command: &str) -> Ran {
    let own = lab.directory.join("bin").display().to_string();
    let [unwedge, kubectl] = [tools::unwedge(), &tools::tool("kubectl")]
        .map(|path| path.parent().unwrap().display().to_string());
    let mut terminal = lab.laptop("script".as_ref());
    terminal
        .env("PATH", format!("{own}:{unwedge}:{kubectl}:/usr/bin:/bin"))
        .env("NO_COLOR", "1");
    // An echo of the answer could come anywhere in the command's output.
    terminal.args(["--quiet", "--return", "--echo=never"]);
    run_with_input(terminal.args(["--command", command, "/dev/null"]), b"y\n")
}

/// Waits until `check` says all of this, exits 1, and returns its page.
#[track_caller]
pub fn check_says(lab: &Lab, flags: &[&str], texts: &[&str]) -> String {
    let mut last = String::new();
    let ran = lab::wait::some(&format!("check to say {texts:?}"), || {
        let ran = lab.unwedge(&[&["check"], flags].concat());
        if std::mem::replace(&mut last, ran.stdout.clone()) != ran.stdout {
            println!("{}", ran.stdout);
        }
        let joined = ran.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        texts
            .iter()
            .all(|text| joined.contains(text))
            .then_some(ran)
    });
    assert!(!ran.stdout.contains("Nothing is seen to fail"), "{ran:?}");
    ran.exits(1).stdout
}
