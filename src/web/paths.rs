//! Path patterns: "/login", "/users/{id}" and "/static/*".

/// Matches every spelling that some router takes for the same path.
///
/// Routers variously merge slashes and ignore a final slash or newline. A stricter match here
/// would let a request reach its route and miss its limit.
pub struct Pattern {
    /// None stands for any one segment.
    segments: Vec<Option<Box<str>>>,
    takes_the_rest: bool,
}

/// What is between the braces or angle brackets of a placeholder.
fn placeholder(segment: &str) -> Option<&str> {
    let between = |open, close| segment.strip_prefix(open)?.strip_suffix(close);
    let is_word = |it: char| it.is_alphanumeric() || it == '_' || it == ':';
    (between('{', '}').or_else(|| between('<', '>')))
        .filter(|inside| !inside.is_empty() && inside.chars().all(is_word))
}

fn is_the_rest(segment: &str) -> bool {
    let is_path = segment.ends_with(":path}") || segment.starts_with("<path:");
    segment == "*" || is_path && placeholder(segment).is_some()
}

impl Pattern {
    /// The error says what is wrong with the text.
    pub fn new(text: &str) -> Result<Self, String> {
        if !text.starts_with('/') {
            return Err(format!(r#"a path starts with "/", so write "/{text}""#));
        }
        let mut segments: Vec<_> = text.split('/').filter(|it| !it.is_empty()).collect();
        let takes_the_rest = segments.pop_if(|last| is_the_rest(last)).is_some();
        let read = |segment: &str| match placeholder(segment) {
            Some(_) if !is_the_rest(segment) => Ok(None),
            _ if segment.contains(['*', '?', '{', '}', '<', '>']) => Err(format!(
                "cannot read '{segment}' in '{text}'. A segment is plain text, \"{{name}}\" for \
                 any one segment, or at the end \"*\" for all the rest"
            )),
            _ => Ok(Some(segment.into())),
        };
        Ok(Self {
            segments: segments.into_iter().map(read).collect::<Result<_, _>>()?,
            takes_the_rest,
        })
    }

    pub fn matches(&self, mut path: &str) -> bool {
        for segment in &self.segments {
            let start = path.trim_start_matches('/');
            let rest = match segment {
                Some(text) => start.strip_prefix(&**text),
                None => Some(start.trim_start_matches(|it| it != '/')),
            };
            match rest {
                Some(rest) if rest.len() < start.len() && start.len() < path.len() => path = rest,
                _ => return false,
            }
        }
        let is_ending = |it| it == '/' || it == '\n';
        path.chars().all(is_ending) || self.takes_the_rest && path.starts_with(is_ending)
    }
}
