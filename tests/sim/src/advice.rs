//! Finds a command in what `unwedge` has printed, as a person would before pasting it.

/// The first that holds these words. A command runs to the end of its line or its step.
#[track_caller]
pub fn command<'a>(printed: &'a str, words: &str) -> &'a str {
    let advice = printed.split("Next:").skip(1);
    let steps = advice.flat_map(|advice| advice.split(['\n', ';']));
    let commands = steps.map(|step| step.rsplit(": ").next().unwrap().trim());
    let mut commands =
        commands.filter(|one| one.starts_with("kubectl ") || one.starts_with("unwedge "));
    let found = commands.find(|one| one.contains(words));
    found.unwrap_or_else(|| panic!("no command with {words:?} is advised in:\n{printed}"))
}
