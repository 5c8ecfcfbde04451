//! Downloads pinned builds from conda-forge.
//!
//! Takes a program's name and a cache folder, and returns the program's path there. A package is unpacked only if it
//! has the pinned SHA-256, and appears in the cache whole or not at all.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use reqwest::redirect;
use sha2::{Digest, Sha256};

use super::folders::create_private_folder;
use super::unpack::unpack;
use crate::http;

struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

const PACKAGES: [Package; 7] = [
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    },
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["helm"],
    },
    Package {
        file: "kustomize-5.8.1-ha8f183a_0.conda",
        sha256: "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
        programs: &["kustomize"],
    },
    Package {
        file: "go-sops-3.13.1-hfc2019e_1.conda",
        sha256: "598feb84ead805c0e51c23eda80f109448a697752a54e98972ed2d0200d3e2a9",
        programs: &["sops"],
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
    Package {
        file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
        sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        programs: &["kubelet"],
    },
];

/// Several times the largest package, so that a wrong server cannot fill the disk.
const SIZE_LIMIT: u64 = 256 << 20;
const READ_DEADLINE: Duration = Duration::from_secs(60);
const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(1800);

pub async fn fetch(program: &str, cache: &Path) -> Result<PathBuf> {
    let package = PACKAGES
        .iter()
        .find(|package| package.programs.contains(&program))
        .with_context(|| format!("{program} is not on PATH; install it"))?;
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "{program} is not on PATH, and Flotilla can download it only for Linux on x86-64"
    );
    let folder = cache.join(&package.sha256[..16]);
    let path = folder.join("bin").join(program);
    if path.exists() {
        return Ok(path);
    }

    create_private_folder(cache)?;
    let staging = tempfile::tempdir_in(cache)?;
    let archive = staging.path().join(package.file);
    let channel = Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(cache.into()))?;
    let url = channel.platform_url(Subdir::Linux64).join(package.file)?;
    download(package, url, &archive)
        .await
        .with_context(|| format!("cannot download {}; try again, or put {program} on PATH", package.file))?;

    let unpacked = staging.path().join("unpacked");
    let target = unpacked.clone();
    tokio::task::spawn_blocking(move || unpack(&archive, &target)).await??;
    // The rename fails only if another process got there first, which is as good.
    let _ = std::fs::rename(unpacked, &folder);
    ensure!(path.exists(), "{} lacks {program}; delete that folder and try again", folder.display());
    Ok(path)
}

/// Streams the package to a file, since it is too large to hold in memory.
async fn download(package: &Package, url: url::Url, to: &Path) -> Result<()> {
    tracing::info!("downloading {}", package.file);
    // Mirrors redirect to where the file is stored. The pinned SHA-256 makes it safe to follow them anywhere.
    let client = http::client_builder()
        .redirect(redirect::Policy::default())
        .read_timeout(READ_DEADLINE)
        .timeout(DOWNLOAD_DEADLINE)
        .build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    let bar = ProgressBar::new(response.content_length().unwrap_or(0));
    bar.set_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?);
    let mut file = std::fs::File::create(to)?;
    let mut hasher = Sha256::new();
    while let Some(chunk) = response.chunk().await? {
        bar.inc(chunk.len() as u64);
        ensure!(bar.position() <= SIZE_LIMIT, "the file is far larger than expected");
        hasher.update(&chunk);
        file.write_all(&chunk)?;
    }
    bar.finish_and_clear();
    let found = hex::encode(hasher.finalize());
    ensure!(found == package.sha256, "its SHA-256 is {found}, not the pinned {}", package.sha256);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    /// Serves each of `replies` on a connection of its own.
    async fn serve(replies: &'static [&'static str]) -> url::Url {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(async move {
            for reply in replies {
                let (mut stream, _) = listener.accept().await.unwrap();
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                stream.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        url
    }

    #[tokio::test]
    async fn a_download_with_the_wrong_sum_is_refused() {
        let url = serve(&["HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nbad"]).await;
        let folder = tempfile::tempdir().unwrap();
        let error = download(&PACKAGES[1], url, &folder.path().join("file")).await.unwrap_err();
        assert!(error.to_string().contains("not the pinned"), "{error}");
    }

    #[tokio::test]
    async fn a_download_follows_a_redirect() {
        let url = serve(&[
            "HTTP/1.1 302 Found\r\nlocation: /stored\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
            "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nabc",
        ])
        .await;
        let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        let folder = tempfile::tempdir().unwrap();
        download(&Package { file: "abc", sha256, programs: &[] }, url, &folder.path().join("file")).await.unwrap();
    }
}
