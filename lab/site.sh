# Makes what the lab's web server offers: the package labtool for pip and for apt, and a git repository.

make_site() (
	need git git
	work=$1.new
	rm -rf "$1" "$work"
	mkdir -p "$1"/{simple/labtool,apt} "$work"/{labtool-1.0.dist-info,deb/DEBIAN,deb/usr/share}
	cd "$work"

	echo 'print("hello from pip")' >labtool.py
	printf 'Metadata-Version: 2.1\nName: labtool\nVersion: 1.0\n' >labtool-1.0.dist-info/METADATA
	printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >labtool-1.0.dist-info/WHEEL
	touch labtool-1.0.dist-info/RECORD
	python3 -m zipfile -c "$1/simple/labtool/labtool-1.0-py3-none-any.whl" labtool.py labtool-1.0.dist-info

	echo 'hello from apt' >deb/usr/share/labtool
	printf 'Package: labtool\nVersion: 1.0\nArchitecture: all\nMaintainer: Paddock\nDescription: for tests\n' >deb/DEBIAN/control
	chmod 755 deb/DEBIAN
	deb=$1/apt/labtool.deb
	dpkg-deb --build deb "$deb" >/dev/null
	printf 'Filename: ./labtool.deb\nSize: %s\nSHA256: %s\n' "$(stat -c %s "$deb")" "$(sha256sum <"$deb" | cut -c1-64)" |
		cat deb/DEBIAN/control - >"$1/apt/Packages"

	export GIT_DIR=$1/tool.git GIT_CONFIG_GLOBAL=/dev/null
	git init --quiet --bare --initial-branch=main
	git --work-tree=. -c user.name=Paddock -c user.email=lab@allowed.test commit --quiet --allow-empty --message 'hello from git'
	git update-server-info
	rm -rf "$work"
)
