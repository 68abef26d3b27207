#!/usr/bin/env bash
# Collects openly licensed fonts and an English word list for the word generator. Installs nothing.
#   scripts/fonts.sh FOLDER
# Needs apt-get (after apt-get update) and npm. Each package's statement of its licence is copied beside its fonts.
set -euo pipefail
[ $# -eq 1 ] || { sed -n '2,4s/^# //p' "$0"; exit 2; }
mkdir -p "$1"
out=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Whole fonts, many with Cyrillic and Greek, and the free counterparts of the classics that signs are set in.
debian="adf-gillius adf-universalis adf-switzera adf-baskervald adf-romande adf-verana adf-berenis beteckna
cantarell clear-sans cmu comfortaa comic-neue croscore crosextra-caladea crosextra-carlito dejavu-core dejavu-extra
dkg-handwriting dustin eurofurence freefont-ttf go jura lato league-spartan liberation liberation2 linuxlibertine
lobster national-park ocr-b oldstandard open-sans opendin osifont paratype play roadgeek roboto-unhinted
routed-gothic sil-andika sil-charis texgyre tiresias tuffy urw-base35 vollkorn"

# Google Fonts and others, as Fontsource packs them.
sans="abeezee abel acme actor aileron alata albert-sans aldrich alegreya-sans allan alumni-sans amaranth anton antonio
archivo archivo-black archivo-narrow arimo arsenal asap asap-condensed assistant atkinson-hyperlegible bai-jamjuree
barlow barlow-condensed barlow-semi-condensed basic bebas-neue belleza big-shoulders-display blinker cabin cal-sans
catamaran chakra-petch changa changa-one chivo cooper-hewitt days-one didact-gothic dm-sans dosis encode-sans
encode-sans-condensed exo exo-2 fahkwang figtree fira-sans fira-sans-extra-condensed fjalla-one fredoka geist goldman
hanken-grotesk heebo hind inder instrument-sans inter inter-tight ibm-plex-sans jockey-one josefin-sans jost kanit karla
khand krona-one kumbh-sans league-gothic lexend lexend-zetta libre-franklin manrope maven-pro metropolis michroma
montserrat mukta mulish norwester nunito nunito-sans open-sans-condensed open-sauce-sans orbitron oswald outfit overpass
oxanium passion-one paytone-one philosopher poiret-one poppins prompt public-sans quantico questrial quicksand rajdhani
raleway red-hat-display righteous roboto-condensed rubik russo-one saira saira-extra-condensed sansita sarabun sen
signika sofia-sans source-sans-3 space-grotesk spartan special-gothic-expanded-one staatliches syncopate syne teko
tenor-sans titillium-web ubuntu ubuntu-condensed unbounded urbanist varela varela-round work-sans yanone-kaffeesatz
yantramanav zalando-sans-expanded"
serif="abril-fatface adamina alegreya aleo alfa-slab-one alice arvo besley bitter bodoni-moda brawler bree-serif
calistoga caprasimo cardo cinzel cinzel-decorative cormorant-garamond crimson-text dm-serif-display domine eb-garamond
fraunces gelasio gloock graduate hepta-slab im-fell-english instrument-serif libre-baskerville libre-caslon-condensed
libre-caslon-text lora lustria marcellus merriweather newsreader noto-serif-display ovo patua-one playfair-display prata
quattrocento roboto-slab rokkitt rufina sanchez sorts-mill-goudy source-serif-4 spectral stix-two-text suez-one tinos
unna volkhov yeseva-one zilla-slab"
display="aboreto amatic-sc audiowide baloo-2 balsamiq-sans bangers black-ops-one bowlby-one-sc bubblegum-sans bungee
bungee-shade cabin-sketch carter-one chewy coiny comic-relief courier-prime creepster dotgothic16 doto ewert finger-paint
fredericka-the-great germania-one grandstander iceland knewave lilita-one londrina-solid luckiest-guy medievalsharp
monoton mouse-memoirs museomoderno nova-square pixelify-sans press-start-2p purple-purse rammetto-one roboto-mono rowdies
saira-stencil-one share-tech-mono shrikhand sigmar-one sniglet special-elite spicy-rice titan-one uncial-antiqua
unifrakturcook unifrakturmaguntia vt323 zen-dots"
script="alex-brush allura architects-daughter bad-script berkshire-swash caveat caveat-brush condiment cookie courgette
covered-by-your-grace damion dancing-script delius gloria-hallelujah gochi-hand grand-hotel great-vibes handlee
indie-flower italianno kalam kaushan-script lemonada lobster-two marck-script neucha pacifico parisienne patrick-hand
permanent-marker pinyon-script rochester rock-salt sacramento satisfy schoolbell shadows-into-light sriracha yellowtail"

# For the document styles: typewriters and receipt printers, segment displays, and pens.
monospaced="anonymous-pro azeret-mono b612-mono chivo-mono commit-mono courier-prime cousine cutive-mono dm-mono
dotgothic16 fira-mono fragment-mono inconsolata iosevka jetbrains-mono
kode-mono kosugi lekton m-plus-1-code martian-mono nanum-gothic-coding noto-sans-mono nova-mono overpass-mono oxygen-mono
pt-mono red-hat-mono reddit-mono roboto-mono share-tech-mono sometype-mono source-code-pro space-mono special-elite
spline-sans-mono syne-mono ubuntu-mono victor-mono vt323 xanh-mono biz-udgothic biz-udmincho doto"
segment="dseg7-classic dseg7-modern dseg7-classic-mini dseg7-modern-mini"
handwriting="aguafina-script alex-brush allison allura annie-use-your-telescope architects-daughter arizonia bad-script
beth-ellen bilbo bilbo-swash-caps birthstone borel calligraffitti caramel caveat cedarville-cursive charm charmonman
chilanka comforter coming-soon corinthia covered-by-your-grace crafty-girls damion dancing-script dawning-of-a-new-day
dekko delicious-handrawn delius dr-sugiyama east-sea-dokdo edu-nsw-act-foundation edu-qld-beginner edu-sa-beginner
edu-tas-beginner edu-vic-wa-nt-beginner edu-au-vic-wa-nt-hand edu-au-vic-wa-nt-pre edu-nsw-act-cursive edu-qld-hand
edu-sa-hand edu-vic-wa-nt-hand engagement ephesis felipa fuggles fuzzy-bubbles gaegu gamja-flower
give-you-glory gloria-hallelujah gochi-hand grape-nuts grechen-fuemen gveret-levin handlee herr-von-muellerhoff hi-melody
homemade-apple hurricane indie-flower ingrid-darling island-moments itim jim-nightshade just-another-hand
just-me-again-down-here kalam klee-one kolker-brush kristi la-belle-aurore league-script licorice liu-jian-mao-cao
long-cang love-light loved-by-the-king lovers-quarrel ma-shan-zheng mali mansalva marck-script meddon meow-script
mr-dafoe mr-de-haviland mrs-saint-delafield ms-madi mynerve nanum-brush-script nanum-pen-script neucha
niconne norican nothing-you-could-do oooh-baby oregano over-the-rainbow pangolin patrick-hand playpen-sans
playwrite-ar playwrite-at playwrite-au-qld playwrite-br playwrite-ca playwrite-cz
playwrite-de-grund playwrite-de-sas playwrite-dk-loopet playwrite-es playwrite-fr-moderne
playwrite-fr-trad playwrite-hr playwrite-ie playwrite-in playwrite-is playwrite-it-moderna
playwrite-it-trad playwrite-nl playwrite-no playwrite-nz playwrite-pl playwrite-pt playwrite-ro playwrite-us-modern
playwrite-us-trad playwrite-za poor-story qwigley qwitcher-grypen rancho redressed reenie-beanie rock-salt
rouge-script ruge-boogie ruthie sacramento sassy-frass schoolbell sedgwick-ave send-flowers shadows-into-light
shadows-into-light-two shantell-sans short-stack single-day slackside-one smooch solitreo square-peg sriracha
stalemate style-script sue-ellen-francisco sunshiney swanky-and-moo-moo the-girl-next-door the-nautigal twinkle-star
vibur vujahday-script waiting-for-the-sunrise walter-turncoat water-brush waterfall whisper windsong yellowtail
yesteryear yomogi yuji-boku zen-kurenaido zeyada zhi-mang-xing"

for name in $debian; do
  apt-get -qq download "fonts-$name" 2>/dev/null
  dpkg-deb -x "fonts-$name"_*.deb "$name"
  mkdir -p "$out/debian/$name"
  find "$name" -type f \( -iname '*.ttf' -o -iname '*.otf' -o -name copyright \) -exec cp -t "$out/debian/$name" {} +
done

# collect_fontsource SUBDIRECTORY WEIGHTS NAME... (version 6 of these packages has no WOFF 1 files)
collect_fontsource() {
  local name
  for name in "${@:3}"; do
    tar -xzf "$(npm pack --silent --prefer-offline --ignore-scripts "@fontsource/$name@5")" --exclude '*.woff2'
    mkdir -p "$out/$1/$name"
    find package -type f \( -name "*-latin-[$2]00-normal.woff" -o -name '*-latin-[47]00-italic.woff' \
      -o -name 'LICENSE*' -o -name package.json \) -exec cp -t "$out/$1/$name" {} +
    rm -r package
  done
}
# shellcheck disable=SC2086
{
  collect_fontsource fontsource 34679 $sans $serif $display $script
  collect_fontsource monospaced 347 $monospaced
  collect_fontsource segment 347 $segment
  collect_fontsource handwriting 24 $handwriting
}

# SCOWL is the source of Debian's wamerican lists. Its levels, from 10 for the commonest words, give the counts.
apt-get -qq download scowl 2>/dev/null
dpkg-deb -x scowl_*.deb scowl
cp scowl/usr/share/doc/scowl/copyright "$out/words-copyright"
LC_ALL=C awk '
  FNR == 1 {
    level = substr(FILENAME, length(FILENAME) - 1) + 0
    count = level <= 10 ? 60 : level <= 20 ? 20 : level <= 35 ? 5 : level <= 50 ? 2 : 1
    if (FILENAME ~ /upper|proper/ && level <= 50) count = 10  # signs are full of names
  }
  level <= 70 && /^[A-Za-z\047]+$/ && !/\047s$/ && count > best[$0] { best[$0] = count }
  END { for (word in best) if (best[word]) print word "\t" best[word] }
' scowl/usr/share/dict/scowl/{english,american}-* | LC_ALL=C sort >"$out/words.txt"

echo "$(find "$out" -iname '*.[ot]tf' -o -name '*.woff' | wc -l) fonts and $(wc -l <"$out/words.txt") words in $out"
