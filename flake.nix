{
  description = "A multi-cluster GitOps reconciler with Karmada's scheduling and no control plane";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs =
    { self, nixpkgs }:
    let
      inherit (nixpkgs) lib;
      manifest = builtins.fromTOML (builtins.readFile ./Cargo.toml);
      forEachSystem =
        make: lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (system: make system nixpkgs.legacyPackages.${system});

      # Flotilla would download most of these, but a downloaded program does not run on NixOS.
      helpers = pkgs: [
        pkgs.git
        pkgs.gnupg
        pkgs.kubectl
        pkgs.kubernetes-helm
        pkgs.kustomize
        pkgs.openssh
        pkgs.sops
      ];
      # Flotilla prefers its pinned builds of these to those on PATH, unless they are named.
      namedHelpers = pkgs: {
        FLOTILLA_HELM = "${pkgs.kubernetes-helm}/bin/helm";
        FLOTILLA_KUSTOMIZE = "${pkgs.kustomize}/bin/kustomize";
        FLOTILLA_SOPS = "${pkgs.sops}/bin/sops";
      };
      controlPlane = pkgs: [
        pkgs.etcd
        pkgs.kubernetes
      ];
    in
    {
      packages = forEachSystem (
        system: pkgs: {
          default = pkgs.rustPlatform.buildRustPackage {
            pname = manifest.package.name;
            inherit (manifest.workspace.package) version;
            src = self;
            cargoLock.lockFile = ./Cargo.lock;
            buildType = "dist";
            nativeBuildInputs = [
              pkgs.installShellFiles
              pkgs.makeBinaryWrapper
            ];
            # The tests are among the checks, so that installing does not wait for them.
            doCheck = false;
            postInstall = ''
              for shell in bash fish zsh; do
                $out/bin/flotilla completion $shell > flotilla.$shell
              done
              installShellCompletion flotilla.{bash,fish,zsh}
              install -D --mode=644 --target-directory=$out/share/doc/flotilla LICENSE NOTICE
              wrapProgram $out/bin/flotilla --suffix PATH : ${lib.makeBinPath (helpers pkgs)} \
                ${toString (lib.mapAttrsToList (name: path: "--set-default ${name} ${path}") (namedHelpers pkgs))}
            '';
            meta = {
              inherit (manifest.package) description;
              license = lib.licenses.asl20;
              mainProgram = "flotilla";
            };
          };

          # Apart, since only the demo needs Kubernetes' own servers.
          demo = pkgs.writeShellApplication {
            name = "flotilla-demo";
            runtimeInputs = [ self.packages.${system}.default ] ++ controlPlane pkgs;
            text = ''exec flotilla demo "$@"'';
          };
        }
      );

      devShells = forEachSystem (
        system: pkgs: {
          default = pkgs.mkShell {
            inputsFrom = [ self.packages.${system}.default ];
            env = namedHelpers pkgs;
            packages =
              helpers pkgs
              ++ controlPlane pkgs
              ++ [
                pkgs.actionlint
                pkgs.cargo-deny
                pkgs.clippy
                pkgs.nodejs
                pkgs.prometheus.cli
                pkgs.rust-analyzer
                pkgs.rustfmt
                pkgs.shellcheck
              ];
          };
        }
      );

      checks = forEachSystem (
        system: pkgs:
        let
          package = self.packages.${system}.default;
          inSource =
            name: tools: script:
            pkgs.runCommand "flotilla-${name}" { nativeBuildInputs = tools; } ''
              export HOME=$TMPDIR
              cd ${self}
              ${script}
              touch $out
            '';
          # Takes the package's vendored crates, since a build has no network.
          withCrates =
            name: tools: script:
            package.overrideAttrs (old: {
              name = "flotilla-${name}";
              nativeBuildInputs = old.nativeBuildInputs ++ tools;
              env = (old.env or { }) // namedHelpers pkgs;
              buildPhase = "HOME=$TMPDIR ${script}";
              installPhase = "touch $out";
            });
        in
        {
          inherit package;
          format = inSource "format" [ pkgs.cargo pkgs.rustfmt ] "cargo fmt --check";
          clippy = withCrates "clippy" [ pkgs.clippy ] "cargo clippy --frozen --all-targets -- -D warnings";
          unit-tests = withCrates "unit-tests" (helpers pkgs ++ [ pkgs.cacert ]) "cargo test --frozen --lib";
          charts = inSource "charts" [ pkgs.kubernetes-helm ] ''
            for chart in deploy/helm/*; do
              helm lint --strict "$chart" --values "$chart/ci/values.yaml"
            done
          '';
        }
      );
    };
}
