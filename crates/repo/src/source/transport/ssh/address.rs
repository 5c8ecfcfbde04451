//! Reading an SSH address, which a commit's `.gitmodules` may have chosen.
//!
//! No part of a parsed address can pass for an option. The user and host are safe in a shell too, since a
//! `ProxyCommand` in `~/.ssh/config` hands them to one.

use std::net::Ipv6Addr;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

const DEFAULT_USER: &str = "git";

#[derive(Debug)]
pub struct SshAddress {
    pub user: String,
    pub host: String,
    pub port: Option<u16>,
    path: String,
}

impl SshAddress {
    /// Takes `ssh://user@host:port/path`, `user@host:path` and `[user@host:port]:path`. User and port are optional.
    pub fn parse(text: &str) -> Result<Self> {
        let (server, path) = match text.split_once("://") {
            Some((_, rest)) => split_url(rest),
            None => split_scp_like(text),
        }
        .context("the address has no path")?;
        let (login, host_and_port) = server.rsplit_once('@').unwrap_or(("", server));
        // A password is dropped: ssh takes none without a prompt.
        let user = login.split_once(':').map_or(login, |(user, _)| user);
        let user = if user.is_empty() { DEFAULT_USER.into() } else { percent_decode_str(user).decode_utf8_lossy() };
        let (host, port) = split_port(host_and_port).context("the address has no valid port")?;
        // `/~user/repository` is from that user's home.
        let path = if path.starts_with("/~") { &path[1..] } else { path };

        ensure!(is_plain_word(&user, "._-+=@\\"), "the address has no valid user name");
        ensure!(is_plain_word(host, "._-") || is_ipv6(host), "the address has no valid host");
        let is_path_valid = !path.is_empty() && !path.starts_with('-') && !path.contains(char::is_control);
        ensure!(is_path_valid, "the address has no valid path");
        Ok(Self { user: user.into_owned(), host: host.into(), port, path: path.into() })
    }

    /// The path as one word for the server's shell. `!` is special to csh even within quotes.
    pub fn quoted_path(&self) -> String {
        format!("'{}'", self.path.replace('\'', r"'\''").replace('!', r"'\!'"))
    }
}

/// The server and the path, from what follows the scheme. `Url` would rewrite the path's spaces and dots.
fn split_url(rest: &str) -> Option<(&str, &str)> {
    let rest = rest.split(['?', '#']).next()?;
    Some(rest.split_at(rest.find('/')?))
}

/// The server and the path, which the first colon outside brackets separates.
fn split_scp_like(text: &str) -> Option<(&str, &str)> {
    let is_outside_brackets = |at: &usize| text[..*at].matches('[').count() == text[..*at].matches(']').count();
    let colon = text.match_indices(':').map(|(at, _)| at).find(is_outside_brackets)?;
    let server = &text[..colon];
    let server = match server.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inside) if !is_ipv6(inside) => inside,
        _ => server,
    };
    Some((server, &text[colon + 1..]))
}

/// The host, without an IPv6 address's brackets, and the port.
fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, rest) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    match rest {
        "" | ":" => Some((host, None)),
        _ => Some((host, Some(rest.strip_prefix(':')?.parse().ok()?))),
    }
}

fn is_ipv6(host: &str) -> bool {
    host.parse::<Ipv6Addr>().is_ok()
}

fn is_plain_word(word: &str, punctuation: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || punctuation.contains(letter);
    !word.is_empty() && !word.starts_with('-') && word.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_read() {
        let cases = [
            ("ssh://me@git.example:2222/a/b.git", "me git.example Some(2222) '/a/b.git'"),
            ("git+ssh://git.example/~me/b", "git git.example None '~me/b'"),
            ("ssh://me%40corp:password@[::1]:22/a b", "me@corp ::1 Some(22) '/a b'"),
            ("me@git.example:a/b:c@d", "me git.example None 'a/b:c@d'"),
            ("git.example:/it's!", r"git git.example None '/it'\''s'\!''"),
            ("[me@git.example:2222]:a", "me git.example Some(2222) 'a'"),
            ("me@[::1]:a", "me ::1 None 'a'"),
            ("[::1]:a", "git ::1 None 'a'"),
        ];
        for (text, expected) in cases {
            let address = SshAddress::parse(text).unwrap();
            let SshAddress { user, host, port, .. } = &address;
            assert_eq!(format!("{user} {host} {port:?} {}", address.quoted_path()), expected);
        }
    }

    #[test]
    fn nothing_that_looks_like_an_option_or_a_command_is_taken() {
        let refused = [
            "ssh://-oOption=x/a",
            "-oOption=x:a",
            "ssh://-oOption=x@git.example/a",
            "ssh://%2Dv@git.example/a",
            "git.example:--option",
            "ssh://`word`.example/a",
            "ssh://$(word)@git.example/a",
            "ssh://git.example:-1/a",
            "git.example:a\nb",
            "git.example:",
            "ssh://git.example",
        ];
        for text in refused {
            assert!(SshAddress::parse(text).is_err(), "{text}");
        }
    }
}
