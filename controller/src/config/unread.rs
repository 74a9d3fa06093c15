//! Secrets that could be read at the deploy, and cannot be now.

use std::path::Path;

use toml::Spanned;

use super::{Endpoint, Problem, Secret, StandIns, endpoint};

pub(super) struct Unread<'a> {
    /// Without them, nothing is excused.
    stand_ins: Option<&'a StandIns>,
    /// Each with its section.
    pub problems: Vec<(String, Problem)>,
}

impl<'a> Unread<'a> {
    pub fn new(stand_ins: Option<&'a StandIns>) -> Self {
        Self {
            stand_ins,
            problems: Vec::new(),
        }
    }

    pub fn excuse(&mut self, section: String, problem: Problem) -> Result<(), Problem> {
        if self.stand_ins.is_none() {
            return Err(problem);
        }
        self.problems.push((section, problem));
        Ok(())
    }

    /// A section's URL, or one that only names its database. `None`: no request needs it.
    pub fn endpoint<U: Endpoint>(
        &mut self,
        section: String,
        url: &Spanned<Secret>,
        password: Option<&Spanned<Secret>>,
        folder: &Path,
    ) -> Result<Option<U>, Problem> {
        let problem = match endpoint::resolve(url, password, folder) {
            Ok(url) => return Ok(Some(url)),
            Err(problem) => problem,
        };
        let stand_in = self.stand_ins.and_then(|all| all.get(&section));
        let Ok(stand_in) = stand_in.map(|it| it.parse()).transpose() else {
            return Err(problem);
        };
        self.excuse(section, problem)?;
        Ok(endpoint::resolve(url, None, folder).ok().or(stand_in))
    }
}
