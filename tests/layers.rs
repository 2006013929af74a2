//! Imports go down only. docs/architecture.md has the layers as a diagram.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree, Visibility, visit::Visit};

/// The modules of `src/`, from the top. Within a layer they may import each other, but not in a circle.
const LAYERS: [&[&str]; 5] = [
    &["cli", "diagnosis", "manager"],
    &["controllers"],
    &["cloud", "serving"],
    &["kubernetes"],
    &["logging", "metrics", "task", "text"],
];

/// The modules of `src/controllers/` that any controller may import. They may import no controller.
const SHARED_BY_CONTROLLERS: [&str; 3] = ["controller", "preview", "retries"];

/// The names from a crate's root to a module or an item.
type Names = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each name from a `use` stands for, as it is written.
    aliases: BTreeMap<String, Names>,
    /// Every path that the module's own code mentions. A re-export is no mention.
    mentions: Vec<Names>,
}

impl Visit<'_> for Module {
    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.mentions.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for (name, path) in leaves(&item.tree, Names::new()) {
            if matches!(item.vis, Visibility::Inherited) {
                self.mentions.push(path.clone());
            }
            self.aliases.insert(name, path);
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn leaves(tree: &UseTree, mut path: Names) -> Vec<(String, Names)> {
    let (ident, name) = match tree {
        UseTree::Path(step) => {
            path.push(step.ident.to_string());
            return leaves(&step.tree, path);
        }
        UseTree::Group(group) => {
            return group.items.iter().flat_map(|tree| leaves(tree, path.clone())).collect();
        }
        UseTree::Glob(_) => return vec![("*".into(), path)],
        UseTree::Name(leaf) => (&leaf.ident, None),
        UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
    };
    if ident != "self" {
        path.push(ident.to_string());
    }
    vec![(name.unwrap_or(path.last().unwrap().clone()), path)]
}

struct Crate(BTreeMap<Names, Module>);

impl Crate {
    fn read(folder: &Path) -> Self {
        let mut this = Self(BTreeMap::new());
        this.read_module(&folder.join("lib.rs"), Names::new());
        this
    }

    /// Modules for tests may import anything, and are left out.
    fn read_module(&mut self, file: &Path, path: Names) {
        let mut module = Module::default();
        for item in syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items {
            match &item {
                Item::Mod(child) if child.attrs.iter().any(is_for_tests) => {}
                Item::Mod(child) if child.content.is_none() => {
                    let stem = file.with_file_name(child.ident.to_string());
                    let file = if stem.is_dir() { stem.join("mod.rs") } else { stem.with_extension("rs") };
                    self.read_module(&file, [&path[..], &[child.ident.to_string()]].concat());
                }
                _ => module.visit_item(&item),
            }
        }
        self.0.insert(path, module);
    }

    /// The module that defines what `path` names in the module `at`, following re-exports. Gives
    /// `None` for another crate's item.
    fn resolve(&self, at: &[String], path: &[String]) -> Option<Names> {
        let Some((first, rest)) = path.split_first() else { return Some(at.to_vec()) };
        let child = [at, std::slice::from_ref(first)].concat();
        match (first.as_str(), self.0[at].aliases.get(first)) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) => self.resolve(&at[..at.len() - 1], rest),
            _ if self.0.contains_key(&child) && !self.is_shadowed(at, first, rest) => {
                self.resolve(&child, rest)
            }
            (_, Some(alias)) if self.is_local(at, &alias[0]) => self.resolve(at, &[alias, rest].concat()),
            (_, Some(_)) => None,
            (_, None) => Some(at.to_vec()),
        }
    }

    /// Whether a name is a function that is re-exported from the module of the same name.
    fn is_shadowed(&self, at: &[String], name: &str, rest: &[String]) -> bool {
        rest.is_empty() && self.0[at].aliases.get(name).is_some_and(|alias| alias.len() > 1)
    }

    fn is_local(&self, at: &[String], first: &str) -> bool {
        ["crate", "super"].contains(&first) || self.0.contains_key(&[at, &[first.to_owned()]].concat())
    }

    /// Pairs of an importer and what it imports, each cut off just below the folder that holds both.
    fn imports(&self) -> BTreeSet<(Names, Names)> {
        let mut imports = BTreeSet::new();
        for (from, module) in &self.0 {
            for to in
                module.mentions.iter().filter_map(|path| self.resolve(from, path)).filter(|to| to != from)
            {
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let cut = |path: &Names| path.iter().take(shared + 1).cloned().collect();
                // The folder's own mod.rs is told from the folder by a last name of its own.
                let [from, to] = [from, &to].map(|path| {
                    if path.len() == shared { cut(&[&path[..], &["mod".into()]].concat()) } else { cut(path) }
                });
                imports.insert((from, to));
            }
        }
        imports
    }

    /// The imports that lie on a circle, or on the way from one circle to another.
    fn circles(&self) -> Vec<String> {
        let mut imports = self.imports();
        loop {
            let before = imports.clone();
            imports.retain(|(from, to)| {
                before.iter().any(|other| other.0 == *to) && before.iter().any(|other| other.1 == *from)
            });
            if imports == before {
                return imports.iter().map(describe).collect();
            }
        }
    }

    fn upward_imports(&self) -> Vec<String> {
        let layer = |name: &str| {
            let index = LAYERS.iter().position(|layer| layer.contains(&name));
            index.unwrap_or_else(|| panic!("{name} is in no layer"))
        };
        let is_forbidden = |(from, to): &&(Names, Names)| match (&from[..], &to[..]) {
            ([from], [to]) => to == "mod" || (from != "mod" && layer(to) < layer(from)),
            ([folder, from], [_, to]) => {
                folder == "controllers" && from != "mod" && !SHARED_BY_CONTROLLERS.contains(&to.as_str())
            }
            _ => false,
        };
        self.imports().iter().filter(is_forbidden).map(describe).collect()
    }
}

fn is_for_tests(attribute: &syn::Attribute) -> bool {
    attribute
        .meta
        .require_list()
        .is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn describe((from, to): &(Names, Names)) -> String {
    format!("{} imports {}", from.join("::"), to.join("::"))
}

#[test]
fn no_import_goes_up_a_layer() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert_eq!(Crate::read(&source).upward_imports(), [""; 0]);
}

#[test]
fn no_imports_form_a_circle_in_any_crate() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let providers = fs::read_dir(root.join("providers")).unwrap().map(|entry| entry.unwrap().path());
    for folder in providers.chain([root.to_owned()]) {
        assert_eq!(Crate::read(&folder.join("src")).circles(), [""; 0], "in {}", folder.display());
    }
}

#[test]
fn the_check_sees_through_re_exports_and_into_functions() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("controllers")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod controllers; mod text;"),
        ("text.rs", "fn show() { crate::controllers::run() }"),
        ("controllers/mod.rs", "mod node; mod route; pub use node::{run, Node}; pub use route::Route;"),
        ("controllers/node.rs", "use super::Route;"),
        ("controllers/route.rs", "use crate::controllers::{Node as Other}; #[cfg(test)] mod tests {}"),
    ] {
        fs::write(folder.path().join(file), text).unwrap();
    }
    let tangled = Crate::read(folder.path());
    let circle =
        ["controllers::node imports controllers::route", "controllers::route imports controllers::node"];
    assert_eq!(tangled.circles(), circle);
    assert_eq!(tangled.upward_imports(), [circle[0], circle[1], "text imports controllers"]);
}
