//! The mapping file, which binds the names of Java classes to types that flumers has.
//!
//! It holds a component's keys with the class's name in the place of the component's. They are
//! copied into the agent's settings with their own lines, so nothing later knows of the mapping,
//! and a problem still points at the file that has it.

use std::collections::BTreeSet;

use super::problem::{Problem, Problems};
use super::properties::{Properties, Property};
use super::reading::Syntax;
use super::substitution::Variables;

/// Its name in the `-c` folder.
pub(super) const FILE: &str = "classes.properties";
/// `<class>.rename.<its key> = <ours>`.
const RENAME: &str = "rename.";

impl Properties {
    /// Rewrites each component of `agent` whose type the mapping file names. `None` if that file
    /// can't be read.
    pub(crate) fn bind_classes(
        &mut self,
        agent: &str,
        variables: &Variables,
        problems: &mut Problems,
    ) -> Option<()> {
        let Some(path) = variables.conf_dir().map(|dir| dir.join(FILE)) else { return Some(()) };
        let mut mapping = Properties::default();
        match variables.includes.read(&path) {
            Ok(bytes) => mapping.add_file(&path.to_string_lossy(), &bytes),
            Err(_) if !path.exists() => return Some(()),
            Err(why) => {
                problems.push(Problem::error(format_args!("cannot read {path:?}: {why}")));
                return None;
            }
        }
        mapping.substitute(variables);
        let classes = mapping.classes(problems);
        let binding = |property: &Property| {
            let component = component_of(&property.key, agent)?.to_owned();
            let wanted = &*property.reading(Syntax::Word).text;
            // An interceptor is named by its builder, which is a class inside its own.
            let class = classes.get(wanted).or(classes.get(wanted.split('$').next()?))?;
            Some((component, *class))
        };
        for (component, class) in Vec::from_iter(self.iter().filter_map(binding)) {
            self.bind(&component, class, &mapping);
        }
        Some(())
    }

    /// The classes that this mapping binds. It warns of lines that belong to none.
    fn classes(&self, problems: &mut Problems) -> BTreeSet<&str> {
        let classes: BTreeSet<_> =
            self.iter().filter_map(|property| property.key.strip_suffix(".type")).collect();
        for Property { key, place, .. } in self.iter() {
            let mut starts = key.match_indices('.').map(|(at, _)| &key[..at]);
            if !starts.any(|start| classes.contains(start)) && !self.variables.contains(key) {
                let message = format!("`{key}` belongs to no class that has a type; ignoring it");
                let help = "a binding starts with `<class>.type = <type>`";
                problems.push(Problem::warning(message).at_key(place).help(help));
            }
        }
        classes
    }

    /// `component` is what its keys start with. They win over the mapping's.
    fn bind(&mut self, component: &str, class: &str, mapping: &Properties) {
        let start = format!("{class}.");
        let lines = mapping.iter().filter_map(|it| Some((it.key.strip_prefix(&start)?, it)));
        let (renames, presets): (Vec<_>, Vec<_>) =
            lines.partition(|(key, _)| key.starts_with(RENAME));
        self.by_key.remove(&format!("{component}type"));
        let take = |(key, line): (&str, &Property)| {
            let given = self.by_key.remove(&format!("{component}{}", &key[RENAME.len()..]))?;
            let ours = &line.reading(Syntax::Text).text;
            (!ours.is_empty()).then(|| (ours.clone(), given))
        };
        let renamed: Vec<_> = renames.into_iter().filter_map(take).collect();
        let presets = presets.into_iter().map(|(key, line)| (key.to_owned(), line.clone()));
        for (key, line) in renamed.into_iter().chain(presets) {
            let key = format!("{component}{key}");
            self.by_key.entry(key.clone()).or_insert(Property { key, ..line });
        }
    }
}

/// What the keys of a component start with, if `key` is the one for its type.
fn component_of<'a>(key: &'a str, agent: &str) -> Option<&'a str> {
    let parts: Vec<_> = key.strip_prefix(agent)?.strip_prefix('.')?.split('.').collect();
    match parts[..] {
        ["sources" | "channels" | "sinks", _, "type"]
        | ["sources", _, "interceptors", _, "type"] => key.strip_suffix("type"),
        _ => None,
    }
}
